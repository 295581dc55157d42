#include "tiling/analysis/rewrites.h"

#include <numeric>

#include "ir/canonical.h"
#include "ir/rewrite.h"

namespace fw {
namespace {

constexpr int kMostSlices = 4;
constexpr int kMostRepeats = 8;
constexpr int kMostUnrolledOps = 800;
constexpr int64_t kShortestSlice = 8;

std::optional<OpKind> step_of(Combine combine) {
  switch (combine) {
    case Combine::Sum: return OpKind::Add;
    case Combine::Prod: return OpKind::Mul;
    case Combine::Max: return OpKind::Max;
    case Combine::Min: return OpKind::Min;
    default: return std::nullopt;
  }
}

bool can_unroll(const Loop& loop, int axis) {
  return std::ranges::none_of(loop.ops, [&](const Op& op) {
    if (!has_axis(op.axes, axis)) return false;
    return op.is_scatter() || op.is(OpKind::Scan) ||
           (op.is(OpKind::Reduce) && !step_of(op.combine));
  });
}

std::vector<Expr> in_slice(const Loop& loop, int axis, Expr length, int slice) {
  auto axes = loop.axes();
  axes[axis] = Expr::axis(axis, length) + length * slice;
  return axes;
}

bool decides_tests(const Loop& loop, int axis, Expr length, int slices) {
  for (int slice = 0; slice < slices; ++slice) {
    const auto axes = in_slice(loop, axis, length, slice);
    for (const Op& op : loop.ops) {
      if (!op.is(OpKind::Test) || op.support != axis_bit(axis)) continue;
      const Expr tested = substitute_axes(op.index, axes);
      if (!is_nonnegative(tested) && !is_less(tested, 0)) return false;
    }
  }
  return true;
}

struct Concatenation {
  int axis;
  Expr length;  // Each slice has this.
  int slices;
};

std::optional<Concatenation> find_concatenation(const Loop& loop) {
  for (int axis = 0; axis < loop.rank(); ++axis) {
    const auto tests_axis = [&](const Op& op) {
      return op.is(OpKind::Test) && op.support == axis_bit(axis);
    };
    if (std::ranges::none_of(loop.ops, tests_axis) || !can_unroll(loop, axis)) continue;
    for (int slices = 2; slices <= kMostSlices; ++slices) {
      const auto length = exact_div(loop.extents[axis], slices);
      if (!length || (axis == loop.rank() - 1 && (*length)->hint < kShortestSlice)) continue;
      if (decides_tests(loop, axis, *length, slices)) return Concatenation{axis, *length, slices};
    }
  }
  return std::nullopt;
}

Loop unrolled(const Loop& loop, int axis, Expr length, int slices) {
  auto extents = loop.extents;
  extents[axis] = length;
  LoopBuilder builder(loop.device, extents);
  std::vector<std::vector<ValueId>> copies(slices, std::vector<ValueId>(loop.ops.size(), kNone));
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& source = loop.ops[value];
    std::vector<Op> ops;
    for (int slice = 0; slice < slices; ++slice) {
      ops.push_back(with_inputs(source, copies[slice]));
      ops.back().index = substitute_axes(ops.back().index, in_slice(loop, axis, length, slice));
    }
    if (source.is(OpKind::Reduce) && has_axis(source.axes, axis)) {
      ValueId joined = ops[0].args[0];
      const OpKind step = step_of(source.combine).value_or(OpKind::Add);
      for (int slice = 1; slice < slices; ++slice)
        joined = builder.apply(step, joined, ops[slice].args[0]);
      for (Op& op : ops) op.args[0] = joined;
    }
    for (int slice = 0; slice < slices; ++slice) copies[slice][value] = builder.add(ops[slice]);
  }
  return std::move(builder).finish();
}

}  // namespace

Loop without_assumptions(const Loop& loop) {
  return rewritten(loop, [](ValueId, Op& op) {
    op.index = without_assumptions(op.index);
    return std::nullopt;
  });
}

std::optional<Loop> unroll_concatenation(const Loop& loop) {
  const auto found = find_concatenation(loop);
  if (!found) return std::nullopt;
  return unrolled(loop, found->axis, found->length, found->slices);
}

std::vector<Loop> slices_of_concatenation(const Loop& loop) {
  const auto found = find_concatenation(loop);
  std::vector<Loop> slices;
  for (int slice = 0; found && slice < found->slices; ++slice) {
    std::vector<Expr> extents = loop.extents;
    extents[found->axis] = found->length;
    AxisMap map = AxisMap::identity(loop);
    map.values = in_slice(loop, found->axis, found->length, slice);
    slices.push_back(canonical(without_assumptions(reindexed(loop, std::move(extents), map))));
  }
  return slices;
}

std::optional<Loop> without_repeated_dots(const Loop& loop) {
  for (const int axis : axes_in(loop.all_axes() & ~loop.dot_axes())) {
    const int64_t length = loop.extents[axis].constant().value_or(0);
    const auto lacks_it = [&](const Op& op) {
      return op.is(OpKind::Dot) && !has_axis(op.support, axis);
    };
    if (length > 1 && length <= kMostRepeats && std::ranges::any_of(loop.ops, lacks_it) &&
        can_unroll(loop, axis))
      return canonical(unrolled(loop, axis, 1, static_cast<int>(length)));
  }
  return std::nullopt;
}

std::optional<Loop> with_widened_operands(const Loop& loop) {
  const auto takes_fp8 = [&](const Op& op) {
    return op.is(OpKind::Dot) && is_fp8(loop.ops[op.args[0]].dtype);
  };
  if (std::ranges::none_of(loop.ops, takes_fp8)) return std::nullopt;
  LoopBuilder builder(loop.device, loop.extents);
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId value, Op& op) {
    if (!takes_fp8(loop.ops[value])) return std::nullopt;
    for (const int side : {0, 1}) op.args[side] = builder.cast(op.args[side], DType::F16);
    op.literal = {};
    return std::nullopt;
  });
  return std::move(builder).finish();
}

std::optional<Loop> without_short_axis(const Loop& loop, int axis) {
  // Bits and random numbers are fast only in runs.
  const auto needs_runs = [](const Op& op) {
    return op.is(OpKind::Random) || (op.is(OpKind::Store) && op.in_bits);
  };
  const auto length = static_cast<int>(loop.extents[axis]->number);
  if (loop.size() * length > kMostUnrolledOps || !can_unroll(loop, axis) ||
      std::ranges::any_of(loop.ops, needs_runs))
    return std::nullopt;
  return canonical(unrolled(loop, axis, 1, length));
}

std::optional<Loop> with_neighbours_unrolled(const Loop& loop, int axis, int64_t neighbours) {
  const auto folds_axis = [&](const Op& op) {
    return op.combines_axes() && has_axis(op.axes, axis);
  };
  if (std::ranges::any_of(loop.ops, folds_axis) || !can_unroll(loop, axis)) return std::nullopt;
  std::vector<Expr> extents = loop.extents;
  extents[axis] = ceil_div(extents[axis], neighbours);
  LoopBuilder builder(loop.device, extents);
  const Expr own = builder.loop().axis(axis) * neighbours;
  const Expr last = loop.extents[axis] - 1;
  // The last neighbours move back to fit, or else repeat the last point. Repeats store nothing.
  const bool fits = is_multiple(loop.extents[axis], neighbours);
  const Expr latest = loop.extents[axis] - neighbours;
  // A repeat may read what another thread has overwritten, which a check must not see.
  const bool moves_back =
      !fits && is_nonnegative(latest) && std::ranges::none_of(loop.ops, &Op::may_raise);
  const int64_t unit = std::gcd(neighbours, latest.constant().value_or(1));
  const Expr first = moves_back ? unit * min(floor_div(own, unit), floor_div(latest, unit)) : own;
  for (int64_t place = 0; place < neighbours; ++place) {
    AxisMap map = AxisMap::identity(builder.loop());
    map.values[axis] = fits || moves_back ? first + place : min(first + place, last);
    const Expr room = moves_back ? first + place - own : last - first - place;
    copy_ops(builder, loop, map, [&](ValueId, Op& op) {
      if (!fits && op.is(OpKind::Store) && has_axis(op.axes, axis))
        op.mask = builder.both(op.mask, builder.add({.kind = OpKind::Test, .index = room}));
      return std::nullopt;
    });
  }
  return std::move(builder).finish();
}

std::optional<Loop> with_pairs_in_vectors(const Loop& loop) {
  const int inner = loop.rank() - 1;
  if (inner < 1 || loop.extents[inner] != 2) return std::nullopt;
  const Expr group = loop.extents[inner];
  const auto must_stay_apart = [&](const Op& op) {
    if (!op.is_effect()) return op.combines_axes();
    return op.is_scatter() || op.axes != loop.all_axes() || op.mask != kNone ||
           stride_along(op.index, inner) != 1 || stride_along(op.index, inner - 1) != group;
  };
  if (std::ranges::any_of(loop.ops, must_stay_apart)) return std::nullopt;
  std::vector<Expr> extents(loop.extents.begin(), loop.extents.end() - 1);
  extents.back() *= group;
  const Expr joined = Expr::axis(inner - 1, extents.back());
  std::vector<Expr> values = loop.axes();
  values[inner - 1] = floor_div(joined, group);
  values[inner] = mod(joined, group);
  return reindexed(loop, std::move(extents), AxisMap::onto(std::move(values)));
}

Loop with_full_reductions_by_row(const Loop& loop, AxisSet reduced) {
  LoopBuilder builder(loop.device, loop.extents);
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId, Op& op) {
    if (op.is(OpKind::Reduce) && op.axes == loop.all_axes() && step_of(op.combine)) {
      op.axes = reduced;
      op.args[0] = builder.add(op);
      op.axes = loop.all_axes() & ~reduced;
    }
    return std::nullopt;
  });
  return std::move(builder).finish();
}

std::optional<Loop> with_online_softmax(const Loop& loop) {
  std::vector<ValueId> max_of(loop.ops.size(), kNone);  // It is set for each sum that qualifies.
  std::vector<bool> is_max(loop.ops.size());
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& sum = loop.ops[value];
    if (!sum.is(OpKind::Reduce) || sum.combine != Combine::Sum) continue;
    const Op& power = loop.ops[sum.args[0]];
    if (!power.is(OpKind::Exp) || !loop.ops[power.args[0]].is(OpKind::Sub)) continue;
    const auto [x, subtracted, unused] = loop.ops[power.args[0]].args;
    const Op& maximum = loop.ops[subtracted];
    if (!maximum.is(OpKind::Reduce) || maximum.combine != Combine::Max || maximum.args[0] != x ||
        maximum.axes != sum.axes)
      continue;
    max_of[value] = subtracted;
    is_max[subtracted] = true;
  }
  if (std::ranges::count(is_max, true) == 0) return std::nullopt;
  std::vector<ValueId> operand(loop.ops.size(), kNone);
  return rewritten(loop, [&](ValueId value, Op& op) {
    if (is_max[value]) {
      op.combine = Combine::OnlineMax;
      operand[value] = op.args[0];
    } else if (max_of[value] != kNone) {
      op.combine = Combine::SumExp;
      op.args[0] = operand[max_of[value]];
    }
    return std::nullopt;
  });
}

}  // namespace fw
