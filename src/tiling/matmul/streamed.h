#pragma once

#include "tiling/matmul/cost.h"

namespace fw {

// Matmuls of few rows, whose time is that of reading their right operand once.

// A lane holds the left operand's loads of a whole step if they take at most so many bytes.
inline constexpr int kMostLeftBytesOfLane = 128;

// Gives nothing unless the right operand is made of halves and runs along K.
std::vector<MatmulShape> streamed_shapes(const Loop& loop, const Matmul& matmul,
                                         const OperandStack& right, const MatmulWork& work);
Estimate estimate_streamed(const MatmulWork& work, const MatmulShape& shape, const Target& target);

}  // namespace fw
