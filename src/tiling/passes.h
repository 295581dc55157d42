#pragma once

#include <optional>

#include "ir/loop.h"

namespace fw {

// How often a kernel must walk its serial axes: those that it reduces, scans or scatters along.
// Softmax takes three passes, because its sum needs the maximum and its store needs the sum.
struct Passes {
  AxisSet serial = 0;
  bool has_scan = false;
  bool has_ordered_scatter = false;
  bool has_atomics = false;
  // The reductions, and the effects that span a serial axis, that each pass completes.
  std::vector<std::vector<ValueId>> roots;
  // The other effects. They follow the last pass.
  std::vector<ValueId> final_effects;

  [[nodiscard]] int count() const { return static_cast<int>(roots.size()); }
  [[nodiscard]] bool is_inner(const Op& op) const { return (op.support & serial) != 0; }
  // Partial results of a single pass can be computed apart and merged.
  [[nodiscard]] bool can_split() const { return count() == 1 && !has_scan && !has_ordered_scatter; }
};

// Nothing if the loop folds different sets of axes, which no tiling covers. `late` marks stores
// that overwrite what the loop reads, so that they must wait for the last pass.
std::optional<Passes> find_passes(const Loop& loop, const std::vector<ValueId>& late = {});

// The values that vary along a serial axis and that `pass` needs.
std::vector<bool> needed_in_pass(const Loop& loop, const Passes& passes, int pass,
                                 const std::vector<bool>& already_known = {});

}  // namespace fw
