#pragma once

#include "tiling/analysis/passes.h"

namespace fw {

// A loop with dots, seen as a matrix product. What the factors are computed from is its prologue,
// and what follows the dots is its epilogue.
//
// Several dots must share a factor. Their other factors are stacked, and multiplied as one.
struct Matmul {
  // Each lists its axes from the outermost on, and counts as one.
  std::vector<int> batch_axes;
  std::vector<int> m_axes;
  std::vector<int> n_axes;
  std::vector<int> k_axes;

  std::vector<ValueId> dots;
  // One of the two has a factor for each dot, and the other the shared one.
  std::vector<ValueId> left;
  std::vector<ValueId> right;
  // For each dot, a half through which all its uses pass. Empty unless each has one.
  std::vector<ValueId> rounded;
  // Of the epilogue. It has one pass, and a reduction that is no piece spans tiles.
  Passes passes;

  [[nodiscard]] bool reduces(const std::vector<int>& axes) const {
    return !axes.empty() && has_axis(passes.reduced, axes[0]);
  }
};

// Nothing if no tiling covers it. That depends on its structure alone.
std::optional<Matmul> find_matmul(const Loop& loop, bool is_transposed);

// Marks what the epilogue of a tile needs, up to the dots.
std::vector<bool> needed_in_epilogue(const Loop& loop, const Matmul& matmul);
// Of those that `value` is computed from. Null if there is none.
const Op* largest_load_for(const Loop& loop, ValueId value);

}  // namespace fw
