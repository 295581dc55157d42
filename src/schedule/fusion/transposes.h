#pragma once

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// Gives a reduction a transposed copy of an operand that runs across its other accesses, where
// that is clearly faster. Only pointwise kernels can pass such an operand through tiles.
Program transpose_operands(Program program, const Targets& targets);

}  // namespace fw
