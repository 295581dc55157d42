#include "ir/canonical.h"

#include "ir/program.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "symbolic/polynomial.h"

namespace fw {
namespace {

AxisSet scanned_axes(const Loop& loop) {
  AxisSet axes = 0;
  for (const Op& op : loop.ops) {
    if (op.is(OpKind::Scan)) axes |= op.axes;
  }
  return axes;
}

AxisSet axes_of_extent(const Loop& loop, Expr extent) {
  AxisSet axes = 0;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (loop.extents[axis] == extent) axes |= axis_bit(axis);
  }
  return axes;
}

// Gives what a reduction or scan over a single element gives.
ValueId fold_of_one(LoopBuilder& builder, const Op& op) {
  ValueId x = op.args[0];
  if (op.is(OpKind::Dot))
    x = builder.apply(OpKind::Mul, builder.cast(x, op.dtype), builder.cast(op.args[1], op.dtype));
  if (op.mask != kNone)
    x = builder.apply(OpKind::Select, op.mask, x, builder.constant({}, op.dtype));
  switch (op.combine) {
    case Combine::ArgMax:
    case Combine::ArgMin: return op.args[1];
    case Combine::M2: return builder.apply(OpKind::Sub, x, x);
    case Combine::SumExp: return builder.apply(OpKind::Exp, builder.apply(OpKind::Sub, x, x));
    case Combine::Sum: return builder.apply(OpKind::Add, builder.constant({}, op.dtype), x);
    default: return x;
  }
}

// Rewrites ops that span no point or a single one, which leaves such axes unused.
Loop without_trivial_spans(const Loop& loop, AxisSet empty, AxisSet single) {
  LoopBuilder builder(loop.device, loop.extents);
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId, Op& op) -> std::optional<ValueId> {
    if ((op.axes & empty) != 0) {
      return op.is_effect() ? kNone : builder.constant(identity_of(op.combine, op.dtype), op.dtype);
    }
    op.axes &= ~single;
    if (op.combines_axes() && op.axes == 0) return fold_of_one(builder, op);
    return std::nullopt;
  });
  return std::move(builder).finish();
}

// Finds a split of one axis that removes a division from `index`.
std::optional<AxisSplit> split_for(const Loop& loop, Expr index, AxisSet fixed) {
  std::optional<AxisSplit> split;
  for_each_part(index, [&](Expr part) {
    if (split || !(part.is(Expr::Kind::Div) || part.is(Expr::Kind::Mod))) return;
    if (!part->operands[1].is_size()) return;
    for (const auto& [scale, variable] : by_variable(part->operands[0])) {
      if (!variable.is(Expr::Kind::Axis) || (variable->axes & fixed) != 0) continue;
      const int axis = static_cast<int>(variable->number);
      const auto inner = exact_div(part->operands[1], scale);
      if (!inner || *inner == 1 || !is_nonnegative(*inner)) continue;
      const auto outer = exact_div(loop.extents[axis], *inner);
      if (outer && *outer != 1) split = split_axis(loop, axis, *outer, *inner);
    }
  });
  return split;
}

Loop without_divisions(Loop loop) {
  for (ValueId value = 0; value < loop.size() && loop.rank() < kMaxRank; ++value) {
    if (!loop.ops[value].index->has_division) continue;
    if (auto split = split_for(loop, loop.ops[value].index, scanned_axes(loop))) {
      loop = reindexed(loop, std::move(split->extents), split->map);
      value = -1;
    }
  }
  return loop;
}

// Gives each axis's stride in the largest access that walks it.
std::vector<int64_t> leading_strides(const Loop& loop) {
  std::vector<int64_t> strides(loop.extents.size(), INT64_MAX);
  std::vector<double> weights(loop.extents.size(), 0);
  for (const Op& op : loop.ops) {
    if (!op.is_access()) continue;
    double weight = op.is(OpKind::Store) ? 1.5 : 1;
    for (const int axis : axes_in(op.index->axes)) {
      weight *= static_cast<double>(loop.extents[axis]->hint);
    }
    for (const int axis : axes_in(op.index->axes)) {
      if (weight <= weights[axis]) continue;
      if (const auto stride = stride_along(without_assumptions(op.index), axis)) {
        strides[axis] = std::abs((*stride)->hint);
        weights[axis] = weight;
      }
    }
  }
  return strides;
}

bool walks_as_one(const Loop& loop, int outer, int inner) {
  const AxisSet pair = axis_bit(outer) | axis_bit(inner);
  return std::ranges::all_of(loop.ops, [&](const Op& op) {
    if ((op.axes & pair) != 0 && (op.axes & pair) != pair) return false;
    if ((op.index->axes & pair) == 0) return true;
    const auto outer_stride = stride_along(op.index, outer);
    const auto inner_stride = stride_along(op.index, inner);
    return outer_stride && inner_stride && *outer_stride == *inner_stride * loop.extents[inner];
  });
}

Loop joined_and_sorted(Loop loop) {
  AxisSet used = 0;
  bool keeps_order = false;
  for (const Op& op : loop.ops) {
    used |= op.axes | op.index->axes;
    keeps_order |= op.ordered;
  }
  std::vector<int> order = axes_in(used);
  if (!keeps_order) {
    const auto strides = leading_strides(loop);
    std::ranges::stable_sort(order, [&](int a, int b) { return strides[a] > strides[b]; });
  }

  // Each run of axes becomes one axis, which takes the place of the run's innermost member.
  std::vector<std::vector<int>> runs;
  for (const int axis : order) {
    if (runs.empty() || !walks_as_one(loop, runs.back().back(), axis)) runs.emplace_back();
    runs.back().push_back(axis);
  }
  std::vector<Expr> extents;
  AxisMap map{std::vector<Expr>(loop.extents.size()), std::vector<AxisSet>(loop.extents.size())};
  for (const auto& run : runs) {
    Expr extent = 1;
    for (const int axis : run) {
      extent *= loop.extents[axis];
      map.sets[axis] = axis_bit(count(extents));
    }
    map.values[run.back()] = Expr::axis(count(extents), extent);
    extents.push_back(extent);
  }
  if (extents == loop.extents && std::ranges::is_sorted(order)) return loop;
  return reindexed(loop, std::move(extents), map);
}

}  // namespace

Loop canonical(Loop loop) {
  if (loop.is_tile_program()) return loop;
  const AxisSet empty = axes_of_extent(loop, 0);
  const AxisSet single = axes_of_extent(loop, 1);
  const bool folds_nothing = std::ranges::any_of(
      loop.ops, [](const Op& op) { return op.combines_axes() && op.axes == 0; });
  if ((empty | single) != 0 || folds_nothing) loop = without_trivial_spans(loop, empty, single);
  // Splitting an axis would reorder the points of an ordered store.
  if (std::ranges::none_of(loop.ops, &Op::ordered)) loop = without_divisions(std::move(loop));
  return joined_and_sorted(std::move(loop));
}

Loop at_traced_sizes(const Loop& loop) { return canonical(with_sizes(loop, traced_size)); }

}  // namespace fw
