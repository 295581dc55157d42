#pragma once

#include "ir/loop.h"

namespace fw {

// Loops may have more axes only while they are being rewritten.
inline constexpr int kMaxRank = 24;

// Gives the same loop with the fewest axes and divisions: trivial axes go, axes that an index
// divides are split, axes that every op walks as one are joined, and the rest are sorted from the
// largest stride to the smallest. Equal computations on equal layouts come out equal.
Loop canonical(Loop loop);
// Gives the canonical loop at the sizes that were traced.
Loop at_traced_sizes(const Loop& loop);

}  // namespace fw
