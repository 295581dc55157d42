#include "ir/rewrite.h"

#include <algorithm>

#include "ir/canonical.h"

namespace fw {

AxisMap AxisMap::identity(const Loop& loop) {
  AxisMap map{loop.axes(), {}};
  for (int axis = 0; axis < loop.rank(); ++axis) map.sets.push_back(axis_bit(axis));
  return map;
}

AxisMap AxisMap::onto(std::vector<Expr> values) {
  AxisMap map{std::move(values), {}};
  for (const Expr value : map.values) map.sets.push_back(value->axes);
  return map;
}

AxisSet AxisMap::operator()(AxisSet set) const {
  AxisSet mapped = 0;
  for (size_t axis = 0; axis < sets.size(); ++axis) {
    if (has_axis(set, static_cast<int>(axis))) mapped |= sets[axis];
  }
  return mapped;
}

namespace {

// An empty `wanted` stands for all ops.
std::vector<ValueId> copy_some(LoopBuilder& builder, const Loop& source, const AxisMap& map,
                               const Intercept& intercept, const std::vector<bool>& wanted) {
  AxisSet moved = 0;
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (map.values[axis] != source.axis(axis)) moved |= axis_bit(axis);
  }
  std::vector<ValueId> copies(source.ops.size(), kNone);
  for (ValueId value = 0; value < source.size(); ++value) {
    if (!wanted.empty() && !wanted[value]) continue;
    Op op = with_inputs(source.ops[value], copies);
    if ((op.index->axes & moved) != 0) op.index = substitute_axes(op.index, map.values);
    op.axes = map(op.axes);
    const auto replacement = intercept ? intercept(value, op) : std::nullopt;
    copies[value] = replacement ? *replacement : builder.add(op);
  }
  return copies;
}

}  // namespace

std::vector<ValueId> copy_ops(LoopBuilder& builder, const Loop& source, const AxisMap& map,
                              const Intercept& intercept) {
  return copy_some(builder, source, map, intercept, {});
}

std::vector<ValueId> copy_values(LoopBuilder& builder, const Loop& source, const AxisMap& map,
                                 std::vector<ValueId> roots, const Intercept& intercept) {
  const auto copies = copy_some(builder, source, map, intercept, source.needed_by(roots));
  for (ValueId& root : roots) root = copies[root];
  return roots;
}

Loop reindexed(const Loop& loop, std::vector<Expr> extents, const AxisMap& map) {
  LoopBuilder builder(loop.device, std::move(extents));
  copy_ops(builder, loop, map);
  return std::move(builder).finish();
}

Loop rewritten(const Loop& loop, const Intercept& intercept) {
  LoopBuilder builder(loop.device, loop.extents);
  copy_ops(builder, loop, AxisMap::identity(loop), intercept);
  return std::move(builder).finish();
}

Loop with_sizes(const Loop& loop, const Replace& replace) {
  const Replace symbols_only = [&](Expr variable) {
    return variable.is(Expr::Kind::Symbol) ? replace(variable) : std::nullopt;
  };
  std::vector<Expr> extents;
  extents.reserve(loop.extents.size());
  for (const Expr extent : loop.extents) extents.push_back(substitute(extent, symbols_only));
  LoopBuilder builder(loop.device, std::move(extents));
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId, Op& op) {
    if (op.index->has_symbol) op.index = substitute(op.index, symbols_only);
    return std::nullopt;
  });
  return std::move(builder).finish();
}

std::optional<AxisMap> point_accessing(const Loop& loop, Expr access, AxisSet axes, Expr element,
                                       Expr numel) {
  std::vector<Expr> point(loop.extents.size());
  Expr stride = 1;
  Expr rebuilt = 0;
  while (axes != 0) {
    const auto rest = axes_in(axes);
    const auto next =
        std::ranges::find_if(rest, [&](int axis) { return stride_along(access, axis) == stride; });
    if (next == rest.end()) return std::nullopt;
    axes &= ~axis_bit(*next);
    const Expr steps = floor_div(element, stride);
    point[*next] = axes == 0 ? steps : mod(steps, loop.extents[*next]);
    rebuilt += loop.axis(*next) * stride;
    stride *= loop.extents[*next];
  }
  if (stride != numel || rebuilt != access) return std::nullopt;
  return AxisMap::onto(std::move(point));
}

void redirect(std::vector<Argument>& arguments, const std::vector<BufferId>& stand_ins) {
  for_each_leaf(arguments, [&](Argument& leaf) {
    if (leaf.is(Argument::Kind::Tensor)) leaf.view.buffer = stand_ins[leaf.view.buffer];
  });
}

void redirect(Node& node, const std::vector<BufferId>& stand_ins) {
  if (auto* call = std::get_if<Call>(&node.work)) return redirect(call->arguments, stand_ins);
  for (Op& op : std::get<Loop>(node.work).ops) {
    if (op.is(OpKind::Load)) op.buffer = stand_ins[op.buffer];
  }
}

Loop copy_loop(const View& from, const View& to, const Buffer& target) {
  LoopBuilder builder(target.device, to.sizes);
  const ValueId value = builder.add({.kind = OpKind::Load,
                                     .dtype = target.dtype,
                                     .buffer = from.buffer,
                                     .index = from.address(builder.loop().axes())});
  builder.add({.kind = OpKind::Store,
               .dtype = target.dtype,
               .args = {value, kNone, kNone},
               .buffer = to.buffer,
               .index = to.index(),
               .axes = to.index()->axes});
  return canonical(std::move(builder).finish());
}

std::optional<View> before_repeating_heads(const View& repeated, const Loop& copy,
                                           const Buffer& buffer) {
  constexpr int kHeads = 1;
  if (copy.size() != 2 || repeated.rank() != 4 || buffer.updates != kNone) return std::nullopt;
  const Op& store = copy.ops[1];
  if (!store.is(OpKind::Store) || store.is_scatter()) return std::nullopt;
  const Op& load = copy.ops[0];
  const Expr repeats = copy.points(store.axes & ~load.support);
  const auto heads = exact_div(repeated.sizes[kHeads], repeats);
  if (!load.is(OpKind::Load) || load.in_bits || repeats == 1 || !heads) return std::nullopt;

  std::vector<Expr> sizes = repeated.sizes;
  sizes[kHeads] = *heads;
  std::vector<Expr> position = Loop{copy.device, sizes, {}}.axes();
  position[kHeads] = position[kHeads] * repeats + Expr::axis(repeated.rank(), repeats);
  const auto point = point_accessing(copy, store.index, store.axes, repeated.address(position),
                                     buffer.layout.numel());
  if (!point) return std::nullopt;
  return view_at(load.buffer, sizes, substitute_axes(load.index, point->values));
}

std::optional<View> view_at(BufferId buffer, const std::vector<Expr>& sizes, Expr index) {
  if (index->has_indirect || index->has_within ||
      (index->axes & ~first_axes(static_cast<int>(sizes.size()))) != 0)
    return std::nullopt;
  View view{Layout::contiguous(sizes), buffer,
            substitute_axes(index, std::vector<Expr>(sizes.size()))};
  for (int dim = 0; dim < view.rank(); ++dim) {
    const auto stride = stride_along(index, dim);
    if (!stride || !is_nonnegative(*stride)) return std::nullopt;
    if (sizes[dim] != 1) view.strides[dim] = *stride;
  }
  return view;
}

AxisSplit split_axis(const Loop& loop, int axis, Expr outer, Expr inner) {
  AxisSplit split{loop.extents, AxisMap::identity(loop)};
  split.extents[axis] = outer;
  split.extents.push_back(inner);
  split.map.values[axis] = Expr::axis(axis, outer) * inner + Expr::axis(loop.rank(), inner);
  split.map.sets[axis] |= axis_bit(loop.rank());
  return split;
}

}  // namespace fw
