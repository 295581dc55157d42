#pragma once

#include "ir/loop.h"

// Rewrites that make a loop faster but harder to fuse, so they wait until it is planned.
namespace fw {

// Drops `within` assumptions, which hide strides.
Loop without_assumptions(const Loop& loop);

// Where masks divide an axis into a few equal slices, as a concatenation's do, has each point
// compute its element of every slice. The masks vanish, and CSE shares what the slices repeat.
std::optional<Loop> unroll_concatenation(const Loop& loop);
// Gives each such slice a loop of its own instead. The loop must not reduce.
std::vector<Loop> slices_of_concatenation(const Loop& loop);

// Unrolls a short axis that a dot lacks, which would else be summed anew at each of its points.
// Heads that are repeated become several stores, and a matmul twice as wide as another two dots.
std::optional<Loop> without_repeated_dots(const Loop& loop);

// Gives dots of FP8 operands halves instead, which hold the same numbers.
std::optional<Loop> with_widened_operands(const Loop& loop);

// Has each point compute all of a short axis, so that vectors can lie along a longer one, or so
// that its points share work.
std::optional<Loop> without_short_axis(const Loop& loop, int axis);

// Has each point compute so many neighbours along an axis that nothing reduces: unroll and jam.
std::optional<Loop> with_neighbours_unrolled(const Loop& loop, int axis, int64_t neighbours);

// Joins a last axis of two points, such as that of stacked pairs, with the one before it. A vector
// then holds whole pairs, and each element knows its position in its pair.
std::optional<Loop> with_pairs_in_vectors(const Loop& loop);

// Has each reduction of all axes fold `reduced` first and then the others, where the order is free.
Loop with_full_reductions_by_row(const Loop& loop, AxisSet reduced);

// Folds max(x) and sum(exp(x - max(x))) in one pass.
std::optional<Loop> with_online_softmax(const Loop& loop);

}  // namespace fw
