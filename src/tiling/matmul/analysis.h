#pragma once

#include "ir/groups.h"
#include "tiling/analysis/passes.h"

namespace fw {

// A loop with dots, seen as a matmul. What the operands are computed from is its prologue,
// and what follows the dots is its epilogue.
//
// Several dots must share an operand. Their other operands are stacked, and multiplied as one.
struct Matmul {
  // Each lists its axes from the outermost on, and counts as one.
  std::vector<int> batch_axes;
  std::vector<int> m_axes;
  std::vector<int> n_axes;
  std::vector<int> k_axes;
  // Groups that divide K are a batch. The axes of those that divide the rows are in no list.
  std::optional<Groups> groups;
  bool has_ragged_rows = false;

  std::vector<ValueId> dots;
  // One of the two has an operand for each dot, and the other has the shared one.
  std::vector<ValueId> left;
  std::vector<ValueId> right;
  // Each dot's uses all pass through this half. The list is empty unless every dot has one.
  std::vector<ValueId> rounded;
  // The epilogue has one pass. A reduction in it spans tiles, unless it is over sub-rows.
  Passes passes;
  // The left operand may need passes along K, as a norm does. Each lists its reductions, and the
  // effects are those of the same rows. Only a block that keeps the left operand can run them.
  std::vector<std::vector<ValueId>> prologue_passes;
  std::vector<ValueId> prologue_effects;

  // FP8 sums lose bits on tensor cores, so each step's is then added to a float32 one.
  bool promotes = false;

  [[nodiscard]] bool has_ragged_depth() const { return groups && !has_ragged_rows; }
  [[nodiscard]] AxisSet group_axes() const { return groups ? groups->axes : 0; }
  [[nodiscard]] bool must_keep_left() const {
    return !prologue_passes.empty() || !prologue_effects.empty();
  }
  [[nodiscard]] bool reduces(const std::vector<int>& axes) const {
    return !axes.empty() && has_axis(passes.reduced, axes[0]);
  }
};

// A block has a table of the groups in shared memory.
inline constexpr int kMostGroups = 1024;

// Gives nothing if no tiling covers the loop. That depends on its structure alone.
std::optional<Matmul> find_matmul(const Loop& loop, bool is_transposed);

// A block of the most warps computes a left operand that it keeps in so many vectors a thread.
inline constexpr int kMostStreamingWarps = 16;
inline constexpr int kMostKeptVectors = 4;
inline constexpr int kKeptVectorWidth = 8;
// Tells whether the left operand is of halves and so small that every block can compute all of it.
bool can_keep_left(const Loop& loop, const Matmul& matmul);

// Marks what the epilogue of a tile needs, up to the dots.
std::vector<bool> needed_in_epilogue(const Loop& loop, const Matmul& matmul);
// Gives the largest load that `value` is computed from, or null.
const Op* largest_load_for(const Loop& loop, ValueId value);

}  // namespace fw
