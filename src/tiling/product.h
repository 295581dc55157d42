#pragma once

#include "tiling/passes.h"

namespace fw {

// A loop with dots, seen as a matrix product. What the factors are computed from is its prologue,
// and what follows the dots is its epilogue.
//
// Several dots must share a factor. Their other factors are stacked, and multiplied as one.
struct Product {
  // Each lists its axes from the outermost on, and counts as one.
  std::vector<int> batch;
  std::vector<int> rows;
  std::vector<int> columns;
  std::vector<int> depth;

  std::vector<ValueId> dots;
  // One of the two has a factor for each dot, and the other the shared one.
  std::vector<ValueId> left;
  std::vector<ValueId> right;
  // For each dot, a half through which all its uses pass. Empty unless each has one.
  std::vector<ValueId> rounded;
  // Of the epilogue. It has one pass, and a reduction that is no piece spans tiles.
  Passes passes;

  [[nodiscard]] bool folds(const std::vector<int>& axes) const {
    return !axes.empty() && has_axis(passes.serial, axes[0]);
  }
};

// Nothing if no tiling covers it. That depends on its structure alone.
std::optional<Product> find_product(const Loop& loop, bool is_transposed);

// Marks what the epilogue of a tile needs, up to the dots.
std::vector<bool> needed_in_epilogue(const Loop& loop, const Product& product);
// Of those that `value` is computed from. Null if there is none.
const Op* largest_load_for(const Loop& loop, ValueId value);

}  // namespace fw
