#pragma once

#include <optional>

#include "ir/program.h"

namespace fw {

// A warp of 8-element vectors covers a sub-row this long.
inline constexpr int64_t kLongestSubrow = 256;
// A block sorts a row this long in its registers.
inline constexpr int64_t kLongestSortedRow = 4096;

// How often a kernel must walk its reduction axes: those that it reduces, scans or scatters along.
// Softmax takes three passes, because its sum needs the maximum and its store needs the sum.
//
// Two other kinds of reduction can ride along. A *sub-row* reduction folds one short reduction axis
// within a pass. A *column* reduction folds the parallel axes, and ends in a second launch. On a
// GPU it may be *batched*: it then keeps some of them, as a sum over each sample's tokens does.
struct Passes {
  AxisSet reduced = 0;
  AxisSet batch = 0;  // Batched column reductions keep these axes.
  int subrow_axis = kNone;
  bool has_column_reductions = false;
  bool has_scan = false;
  bool has_sort = false;  // It counts as a scan too.
  bool has_ordered_scatter = false;
  bool has_atomics = false;
  // For each pass: its reductions but for sub-row ones, and its effects that span a reduction axis.
  std::vector<std::vector<ValueId>> roots;
  // The effects that follow the last pass, and those that need a column reduction's result.
  std::vector<ValueId> final_effects;
  std::vector<ValueId> column_effects;
  std::vector<ValueId> batched_effects;

  [[nodiscard]] int count() const { return static_cast<int>(roots.size()); }
  [[nodiscard]] bool is_inner(const Op& op) const { return (op.support & reduced) != 0; }
  [[nodiscard]] bool is_subrow_reduction(const Op& op) const {
    return op.is(OpKind::Reduce) && subrow_axis != kNone && op.axes == axis_bit(subrow_axis);
  }
  [[nodiscard]] bool is_column_reduction(const Op& op) const {
    return op.is(OpKind::Reduce) && (op.axes & reduced) == 0;
  }
  [[nodiscard]] bool is_batched(const Op& op) const {
    return is_column_reduction(op) && (batch & ~op.axes) != 0;
  }
  // A full reduction is a column reduction of one value for each row.
  [[nodiscard]] bool is_full_reduction(const Op& op) const {
    return is_column_reduction(op) && !is_inner(op);
  }
  // Partial results of a single pass can be computed apart and merged.
  [[nodiscard]] bool can_split() const {
    return count() == 1 && !has_scan && !has_ordered_scatter && !has_column_reductions;
  }
};

// Lists the distinct sets of axes that the loop reduces or scans.
std::vector<AxisSet> reduced_axis_sets(const Loop& loop);
// Lists the sets that are worth trying as its reduction axes. There is at least one.
std::vector<AxisSet> reduction_choices(const Loop& loop);

// Lists the stores whose buffers take over the memory of others.
std::vector<ValueId> overwriting_stores(const Loop& loop, const std::vector<Buffer>& buffers);

// Gives nothing if no tiling covers the loop with those reduction axes. `late` lists stores that
// overwrite what the loop reads, and so must wait for the last pass.
std::optional<Passes> find_passes(const Loop& loop, AxisSet reduced,
                                  const std::vector<ValueId>& late = {});

// Marks the values that vary along a reduction axis and that `pass` needs.
std::vector<bool> needed_in_pass(const Loop& loop, const Passes& passes, int pass,
                                 const std::vector<bool>& already_known = {});

// Gives the axes along which the index of `access` depends on data.
AxisSet indirect_axes(const Loop& loop, const Op& access);

}  // namespace fw
