#pragma once

#include "userkernel/splice.h"

namespace fw {

// Tells whether Triton gives the terms of the user's sums and matmuls to the same threads in both
// kernels, so that the results keep their bits.
bool keeps_order_of_sums(const Inspection& original, const Spliced& spliced);

}  // namespace fw
