#include "tiling/passes.h"

#include "support/containers.h"

namespace fw {
namespace {

// Along any other axis, different points of the store hit different elements.
AxisSet colliding_axes(const Loop& loop, const Op& store) {
  AxisSet axes = store.axes & ~store.index->axes;
  for (const ValueId value : indirects_in(store.index)) axes |= loop.ops[value].support;
  return axes;
}

}  // namespace

std::optional<Passes> find_passes(const Loop& loop, const std::vector<ValueId>& late) {
  Passes passes;
  for (const Op& op : loop.ops) {
    if (op.folds_axes()) {
      if (passes.serial != 0 && passes.serial != op.axes) return std::nullopt;
      passes.serial = op.axes;
      passes.has_scan |= op.is(OpKind::Scan);
    }
    if (!op.is_scatter()) continue;
    if (std::ranges::any_of(loop.ops, &Op::folds_axes)) return std::nullopt;
    if (op.ordered) passes.serial = colliding_axes(loop, op);
    passes.has_ordered_scatter = passes.serial != 0;
    passes.has_atomics = op.combine != Combine::Assign;
  }

  std::vector<int> ready(loop.ops.size());  // The first pass in which each value can be known.
  std::vector<ValueId> deferred;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    for_each_input(op, [&](ValueId input) { ready[value] = std::max(ready[value], ready[input]); });
    if (op.is_effect() && !passes.is_inner(op)) {
      passes.final_effects.push_back(value);
    } else if (op.is_effect() || op.is(OpKind::Reduce)) {
      if (ready[value] >= passes.count()) passes.roots.resize(ready[value] + 1);
      (contains(late, value) ? deferred : passes.roots[ready[value]]).push_back(value);
      if (op.is(OpKind::Reduce)) ++ready[value];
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

}  // namespace fw
