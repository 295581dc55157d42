// A tile program is a loop in which scores, the products of two operands, are used a tile at a time
// and need not be stored. Attention and its gradients are such loops.
//
// A Score's first operand varies along the rows, and its second along the columns. What is computed
// from scores is *carried*: summed along the columns by a Dot or a Reduce, or along batch axes.

#pragma once

#include <cstdint>
#include <vector>

#include "ir/loop.h"

namespace fw {

inline constexpr int kRowAxis = 0;
inline constexpr int kColumnAxis = 1;
// Scores sum along one of these, and a Dot's result lies along one.
inline constexpr int kKeyAxis = 2;
inline constexpr int kValueAxis = 3;
inline constexpr int kFirstBatchAxis = 4;
// This batch axis splits the columns into parts, whose softmaxes a later loop joins into one.
inline constexpr int kPartAxis = kFirstBatchAxis;
inline constexpr AxisSet kTileAxes = axis_bit(kRowAxis) | axis_bit(kColumnAxis);
inline constexpr AxisSet kHeadAxes = axis_bit(kKeyAxis) | axis_bit(kValueAxis);

// A Score's mask and a Shortcut's condition are constant on squares of this side.
inline constexpr int kMaskBlock = 64;

// Tells whether a head can have this width.
inline bool is_head_width(Expr width) {
  constexpr int64_t kNarrowest = 8;
  constexpr int64_t kWidest = 256;
  return width.constant() && width->number >= kNarrowest && width->number <= kWidest;
}

// Gives the same work, with rows and columns swapped.
Loop with_tiles_transposed(const Loop& loop);

// Marks the values that are computed from `source` within a tile, and `source` itself.
std::vector<bool> following(const Loop& loop, ValueId source);
std::vector<bool> following_scores(const Loop& loop);

// Marks the values that are `source` times something that does not follow it. Those that `zeros`
// marks count as such too.
std::vector<bool> linear_in(const Loop& loop, ValueId source, const std::vector<bool>& zeros = {});

// Finds the last exp(x - shift) in which x follows the scores and shift does not, or gives kNone.
ValueId softmax_exponential(const Loop& loop);

// Gives the value of a floating constant, or NaN for any other value.
double real_constant(const Loop& loop, ValueId value);

}  // namespace fw
