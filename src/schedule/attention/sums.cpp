#include "schedule/attention/sums.h"

#include <algorithm>

#include "ir/canonical.h"
#include "ir/tile_program.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// An item should sum at least so many tiles.
constexpr int64_t kFewestSteps = 4;

// Divides the summed `axis` into parts, along a new last axis. Their results lie `apart`.
Loop in_parts(const Loop& loop, int axis, int64_t parts, Expr apart) {
  Loop shape{loop.device, loop.extents, {}};
  shape.extents[axis] = ceil_div(loop.extents[axis], parts);
  shape.extents.emplace_back(parts);
  const Expr part = shape.axis(loop.rank());
  const Expr position = part * shape.extents[axis] + shape.axis(axis);
  AxisMap map = AxisMap::identity(loop);
  map.values[axis] = min(position, loop.extents[axis] - 1);
  LoopBuilder builder(loop.device, shape.extents);
  copy_ops(builder, loop, map, [&](ValueId, Op& op) {
    if (op.is(OpKind::Reduce)) {
      const ValueId exists =
          builder.add({.kind = OpKind::Test, .index = loop.extents[axis] - 1 - position});
      op.args[0] =
          builder.apply(OpKind::Select, exists, op.args[0], builder.constant({}, op.dtype));
    } else if (op.is(OpKind::Store)) {
      op.index += part * apart;
      op.axes |= part->axes;
    }
    return std::nullopt;
  });
  return std::move(builder).finish();
}

}  // namespace

Loop with_sum_rolled_up(const Loop& loop, BufferId buffer) {
  const auto load_in = [&](ValueId value) -> const Op* {
    const Op* op = &loop.ops[value];
    if (op->is(OpKind::Cast)) op = &loop.ops[op->args[0]];
    return op->is(OpKind::Load) && op->buffer == buffer && op->mask == kNone ? op : nullptr;
  };
  for (ValueId total = loop.size() - 1; total >= 0; --total) {
    std::vector<const Op*> terms;  // The last comes first.
    ValueId rest = total;
    for (; loop.ops[rest].is(OpKind::Add) && load_in(loop.ops[rest].args[1]) != nullptr;
         rest = loop.ops[rest].args[0])
      terms.push_back(load_in(loop.ops[rest].args[1]));
    if (load_in(rest) != nullptr) terms.push_back(load_in(rest));
    if (terms.size() < 2 || (load_in(rest) == nullptr && real_constant(loop, rest) != 0)) continue;
    const Expr step = terms[0]->index - terms[1]->index;
    for (int i = 1; i < count(terms); ++i) {
      if (!step.is_size() || terms[i - 1]->index - terms[i]->index != step) return loop;
    }
    LoopBuilder builder(loop.device, loop.extents);
    const AxisSet summed = builder.add_axis(count(terms));
    Op term = *terms.back();
    term.index += step * builder.loop().axis(loop.rank());
    copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId source, Op& op) {
      if (source == total)
        op = {.kind = OpKind::Reduce,
              .dtype = op.dtype,
              .combine = Combine::Sum,
              .args = {builder.cast(builder.add(term), op.dtype), kNone, kNone},
              .axes = summed};
      return std::nullopt;
    });
    return term.index->has_indirect ? loop : std::move(builder).finish();
  }
  return loop;
}

std::vector<Loop> as_tile_reduction(const Loop& loop, const AxisMap& map, const Loop& shape,
                                    int64_t enough_items, Program& program,
                                    const CopyToTiles& copy) {
  const auto found = std::ranges::find_if(loop.ops, &Op::combines_axes);
  const Op& reduction = *found;
  const AxisSet reduced = map(reduction.axes);
  const AxisSet kept = map(loop.all_axes() & ~reduction.axes);
  if (!reduction.is(OpKind::Reduce) || std::ranges::count_if(loop.ops, &Op::combines_axes) > 1 ||
      reduced == 0 || (reduced & kept) != 0 ||
      (loop.ops[loop.effects()[0]].axes & reduction.axes) != 0 ||
      (reduction.combine != Combine::Sum &&
       (reduction.combine != Combine::Max || (reduced & kTileAxes) == 0)))
    return {};
  const AxisSet streamed = has_axis(reduced, kColumnAxis) ? axis_bit(kColumnAxis)
                           : has_axis(reduced, kRowAxis)  ? axis_bit(kRowAxis)
                                                          : reduced;
  LoopBuilder tiles(shape.device, shape.extents);
  const auto oriented = [&] {
    const Loop built = std::move(tiles).finish();
    return streamed == axis_bit(kRowAxis) ? with_tiles_transposed(built) : built;
  };
  if (streamed == reduced && (streamed & kTileAxes) != 0) {
    copy(tiles, loop.effects());
    return {oriented()};
  }

  // The partial results have the other batch axes outermost, and then the rows and columns.
  const AxisSet left = (kept | reduced) & ~streamed;
  std::vector<int> order = axes_in(left & ~kTileAxes);
  extend(order, axes_in(left & kTileAxes));
  Expr element = 0;
  for (const int axis : order) element = element * shape.extents[axis] + shape.axis(axis);
  const int longest =
      std::ranges::max(axes_in(streamed), {}, [&](int axis) { return shape.extents[axis]->hint; });
  int64_t parts = 1;
  if ((streamed & kTileAxes) == 0) {
    int64_t items = shape.points(left & ~kTileAxes)->hint;
    for (const int axis : {kRowAxis, kColumnAxis})
      items *= ceil_quotient(shape.extents[axis]->hint, 2 * kMaskBlock);
    parts = std::max<int64_t>(
        1, std::min(enough_items / items, shape.extents[longest]->hint / kFewestSteps));
  }
  const BufferId partials =
      program.add({reduction.dtype, shape.device, Layout::contiguous({parts, shape.points(left)})});
  Op first = reduction;
  first.args[0] = copy(tiles, {reduction.args[0]})[0];
  first.axes = streamed;
  tiles.add({.kind = OpKind::Store,
             .dtype = first.dtype,
             .args = {tiles.add(first), kNone, kNone},
             .buffer = partials,
             .index = element,
             .axes = left});

  LoopBuilder rest(shape.device, {});
  for (int axis = 0; axis < shape.rank(); ++axis)
    rest.add_axis(has_axis(left, axis) ? shape.extents[axis] : 1);
  const AxisSet over_parts = rest.add_axis(parts);
  copy_ops(rest, loop, map, [&](ValueId source, Op& op) -> std::optional<ValueId> {
    if (source == found - loop.ops.begin()) {
      op.args[0] =
          rest.add({.kind = OpKind::Load,
                    .dtype = op.dtype,
                    .buffer = partials,
                    .index = rest.loop().axis(shape.rank()) * shape.points(left) + element});
      op.axes = (reduced & ~streamed) | over_parts;
    }
    return std::nullopt;
  });
  return {parts > 1 ? in_parts(oriented(), longest, parts, shape.points(left)) : oriented(),
          canonical(std::move(rest).finish())};
}

}  // namespace fw
