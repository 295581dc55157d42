#include "tiling/analysis/passes.h"

#include <bit>

#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

// Tells whether points that differ along an axis of the index hit different elements, whichever
// positions the data holds.
bool keeps_axes_apart(const Loop& loop, Expr index) {
  std::vector<Expr> sizes(loop.extents.size(), 1);
  for (const int axis : axes_in(index->axes)) sizes[axis] = loop.extents[axis];
  const std::vector<ValueId> indirects = indirects_in(index);
  for (const ValueId value : indirects) sizes.push_back(loop.ops[value].index);
  const Expr as_axes = substitute(index, [&](Expr variable) -> std::optional<Expr> {
    if (!variable.is(Expr::Kind::Indirect)) return std::nullopt;
    const auto place = std::ranges::find(indirects, variable->number) - indirects.begin();
    return Expr::axis(loop.rank() + static_cast<int>(place), variable->operands.back());
  });
  const auto view = view_at(kNone, sizes, as_axes);
  return view && view->is_injective();
}

// Along any other axis, different points of the store hit different elements.
AxisSet colliding_axes(const Loop& loop, const Op& store) {
  const AxisSet absent = store.axes & ~store.index->axes;
  // A GPU's warps divide the targets by the data, which so may vary only along the reduction axes.
  if (loop.device == kCpu && keeps_axes_apart(loop, store.index)) return absent;
  return absent | indirect_axes(loop, store);
}

// A sub-row's length must be a constant, because a longer one would have no tiling.
bool can_be_subrow(const Loop& loop, const Op& reduction, AxisSet reduced) {
  if (!std::has_single_bit(reduction.axes) ||
      (reduction.support | reduction.axes | ~reduced) != ~AxisSet{0})
    return false;
  const auto length = loop.points(reduction.axes).constant();
  return length && *length <= kLongestSubrow;
}

bool classify_reduction(const Loop& loop, const Op& reduction, Passes& passes) {
  passes.has_scan |= reduction.is(OpKind::Scan);
  passes.has_sort |= reduction.combine == Combine::Sort;
  if (reduction.axes == passes.reduced) return true;
  if (reduction.is(OpKind::Scan)) return false;
  if (passes.is_column_reduction(reduction)) {
    passes.has_column_reductions = true;
    const AxisSet kept = loop.all_axes() & ~passes.reduced & ~reduction.axes;
    if (passes.batch == 0) passes.batch = kept;
    return kept == 0 || (kept == passes.batch && passes.reduced != 0 && loop.device != kCpu);
  }
  if ((reduction.axes & ~passes.reduced) != 0 || !can_be_subrow(loop, reduction, passes.reduced))
    return false;
  if (passes.subrow_axis == kNone) passes.subrow_axis = std::countr_zero(reduction.axes);
  return passes.is_subrow_reduction(reduction);
}

bool classify(const Loop& loop, Passes& passes) {
  const bool has_reductions = passes.reduced != 0;
  for (const Op& op : loop.ops) {
    if (op.combines_axes() && !classify_reduction(loop, op, passes)) return false;
    if (!op.is_scatter() || (op.is_indexed_store() && loop.device != kCpu)) continue;
    if (has_reductions) return false;
    if (op.ordered) passes.reduced = colliding_axes(loop, op);
    passes.has_ordered_scatter = passes.reduced != 0;
    passes.has_atomics = op.combine != Combine::Assign;
  }
  return !passes.has_sort ||
         (loop.device != kCpu && !passes.has_column_reductions && passes.subrow_axis == kNone &&
          loop.points(passes.reduced).constant().value_or(INT64_MAX) <= kLongestSortedRow);
}

// When a value can be known.
struct Readiness {
  int pass = 0;
  bool needs_row = false;
  bool needs_columns = false;
  bool needs_batched = false;
};

}  // namespace

std::vector<AxisSet> reduced_axis_sets(const Loop& loop) {
  std::vector<AxisSet> sets;
  for (const Op& op : loop.ops) {
    if (op.combines_axes() && !op.is(OpKind::Dot)) push_unique(sets, op.axes);
  }
  return sets;
}

std::vector<AxisSet> reduction_choices(const Loop& loop) {
  std::vector<AxisSet> choices = reduced_axis_sets(loop);
  if (choices.empty()) return {0};
  // Sub-row and column reductions can meet in a loop that reduces no whole rows.
  for (int i = count(choices) - 1; i >= 0 && choices.size() > 1; --i) {
    if (choices[i] != loop.all_axes()) push_unique(choices, loop.all_axes() & ~choices[i]);
  }
  return choices;
}

std::optional<Passes> find_passes(const Loop& loop, AxisSet reduced,
                                  const std::vector<ValueId>& late) {
  Passes passes;
  passes.reduced = reduced;
  if (!classify(loop, passes)) return std::nullopt;
  if (passes.reduced == 0) {
    passes.final_effects = loop.effects();
    return passes;
  }

  std::vector<Readiness> readiness(loop.ops.size());
  std::vector<ValueId> deferred;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    Readiness& ready = readiness[value];
    for_each_input(op, [&](ValueId input) {
      ready.pass = std::max(ready.pass, readiness[input].pass);
      ready.needs_row |= readiness[input].needs_row;
      ready.needs_columns |= readiness[input].needs_columns;
      ready.needs_batched |= readiness[input].needs_batched;
    });
    ready.needs_row |= op.combines_axes();
    if (ready.needs_columns || ready.needs_batched) {
      const AxisSet left = passes.reduced | (ready.needs_batched ? passes.batch : 0);
      if (ready.needs_row || (ready.needs_columns && ready.needs_batched) ||
          (op.support & ~left) != 0)
        return std::nullopt;
      if (op.is_effect())
        (ready.needs_batched ? passes.batched_effects : passes.column_effects).push_back(value);
    } else if (op.is_effect() && !passes.is_inner(op)) {
      passes.final_effects.push_back(value);
    } else if (op.is_effect() || (op.is(OpKind::Reduce) && !passes.is_subrow_reduction(op))) {
      if (ready.pass >= passes.count()) passes.roots.resize(ready.pass + 1);
      (contains(late, value) ? deferred : passes.roots[ready.pass]).push_back(value);
      if (op.is(OpKind::Reduce)) ++ready.pass;
      if (passes.is_column_reduction(op))
        ready = {.needs_columns = !passes.is_batched(op), .needs_batched = passes.is_batched(op)};
    }
  }
  if (!deferred.empty()) extend(passes.roots.back(), deferred);
  return passes;
}

std::vector<bool> needed_in_pass(const Loop& loop, const Passes& passes, int pass,
                                 const std::vector<bool>& already_known) {
  std::vector<bool> needed(loop.ops.size());
  const auto need_inputs = [&](ValueId value) {
    for_each_input(loop.ops[value], [&](ValueId input) {
      if (passes.is_inner(loop.ops[input])) needed[input] = true;
    });
  };
  for (const ValueId root : passes.roots[pass]) need_inputs(root);
  for (ValueId value = loop.size() - 1; value >= 0; --value) {
    if (needed[value] && (already_known.empty() || !already_known[value])) need_inputs(value);
  }
  return needed;
}

AxisSet indirect_axes(const Loop& loop, const Op& access) {
  AxisSet axes = 0;
  for (const ValueId value : indirects_in(access.index)) axes |= loop.ops[value].support;
  return axes;
}

std::vector<ValueId> overwriting_stores(const Loop& loop, const std::vector<Buffer>& buffers) {
  std::vector<ValueId> stores;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (op.is(OpKind::Store) && buffers[op.buffer].reuses != kNone) stores.push_back(value);
  }
  return stores;
}

}  // namespace fw
