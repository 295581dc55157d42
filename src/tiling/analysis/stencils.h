#pragma once

#include "ir/loop.h"

namespace fw {

// Gives forms of a pointwise loop that sums windows times weights, in which each point computes a
// few neighbours. Those share most loads. The best form comes first, and any other loop has none.
std::vector<Loop> with_neighbouring_windows(const Loop& loop, int vector_axis);

}  // namespace fw
