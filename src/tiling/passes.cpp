#include "tiling/passes.h"

#include <bit>

#include "support/containers.h"

namespace fw {
namespace {

// Along any other axis, different points of the store hit different elements.
AxisSet colliding_axes(const Loop& loop, const Op& store) {
  return (store.axes & ~store.index->axes) | indirect_axes(loop, store);
}

// Its length must not depend on the launch, because a longer one would have no tiling.
bool can_be_piece(const Loop& loop, const Op& fold, AxisSet serial) {
  if (!std::has_single_bit(fold.axes) || (fold.support | fold.axes | ~serial) != ~AxisSet{0})
    return false;
  const auto length = loop.points(fold.axes).constant();
  return length && *length <= kLongestPiece;
}

bool classify_fold(const Loop& loop, const Op& fold, Passes& passes) {
  passes.has_scan |= fold.is(OpKind::Scan);
  if (fold.axes == passes.serial) return true;
  if (fold.is(OpKind::Scan)) return false;
  if (fold.axes == (loop.all_axes() & ~passes.serial)) return passes.has_crosswise = true;
  if ((fold.axes & ~passes.serial) != 0 || !can_be_piece(loop, fold, passes.serial)) return false;
  if (passes.piece_axis == kNone) passes.piece_axis = std::countr_zero(fold.axes);
  return passes.is_piece(fold);
}

bool classify(const Loop& loop, Passes& passes) {
  const bool has_folds = passes.serial != 0;
  for (const Op& op : loop.ops) {
    if (op.folds_axes() && !classify_fold(loop, op, passes)) return false;
    if (!op.is_scatter()) continue;
    if (has_folds) return false;
    if (op.ordered) passes.serial = colliding_axes(loop, op);
    passes.has_ordered_scatter = passes.serial != 0;
    passes.has_atomics = op.combine != Combine::Assign;
  }
  return true;
}

// When a value can be known.
struct Readiness {
  int pass = 0;
  bool needs_row = false;
  bool needs_crosswise = false;
};

}  // namespace

std::vector<AxisSet> folded_sets(const Loop& loop) {
  std::vector<AxisSet> sets;
  for (const Op& op : loop.ops) {
    if (op.folds_axes() && !op.is(OpKind::Dot)) push_unique(sets, op.axes);
  }
  return sets;
}

std::vector<AxisSet> serial_choices(const Loop& loop) {
  std::vector<AxisSet> choices = folded_sets(loop);
  if (choices.empty()) return {0};
  // Pieces and crosswise sums can meet with no reduction of whole rows.
  for (int i = count(choices) - 1; i >= 0 && choices.size() > 1; --i) {
    if (choices[i] != loop.all_axes()) push_unique(choices, loop.all_axes() & ~choices[i]);
  }
  return choices;
}

std::optional<Passes> find_passes(const Loop& loop, AxisSet serial,
                                  const std::vector<ValueId>& late) {
  Passes passes;
  passes.serial = serial;
  if (!classify(loop, passes)) return std::nullopt;
  if (passes.serial == 0) {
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
      ready.needs_crosswise |= readiness[input].needs_crosswise;
    });
    ready.needs_row |= op.folds_axes();
    if (ready.needs_crosswise) {
      if (ready.needs_row || (op.support & ~passes.serial) != 0) return std::nullopt;
      if (op.is_effect()) passes.crosswise_effects.push_back(value);
    } else if (op.is_effect() && !passes.is_inner(op)) {
      passes.final_effects.push_back(value);
    } else if (op.is_effect() || (op.is(OpKind::Reduce) && !passes.is_piece(op))) {
      if (ready.pass >= passes.count()) passes.roots.resize(ready.pass + 1);
      (contains(late, value) ? deferred : passes.roots[ready.pass]).push_back(value);
      if (op.is(OpKind::Reduce)) ++ready.pass;
      if (passes.is_crosswise(op)) ready = {.needs_crosswise = true};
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

}  // namespace fw
