#pragma once

#include "tiling/matmul/cost.h"

namespace fw {

// Matmuls of few rows, whose time is that of reading their right operand once.

// A lane holds the left operand's loads of a whole step if they take at most so many bytes.
inline constexpr int kMostLeftBytesOfLane = 128;

// The right operand must be made of halves and, unless there is a prologue, run along K.
std::vector<MatmulShape> streamed_shapes(const Loop& loop, const Matmul& matmul,
                                         const MatmulWork& work);
// Gives the bound on occupancy to launch with, or 0.
int streaming_blocks_per_sm(const MatmulWork& work, const MatmulShape& shape);
Estimate estimate_streamed(const MatmulWork& work, const MatmulShape& shape,
                           const MatmulSharedMemory& memory, const Target& target);

}  // namespace fw
