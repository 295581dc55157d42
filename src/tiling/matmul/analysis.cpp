#include "tiling/matmul/analysis.h"

#include <bit>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/target.h"

namespace fw {
namespace {

constexpr int kMostDots = 4;
// The MMA warps run the ops between a dot and its rounding, and nothing overlaps that.
constexpr int kMostOpsBeforeRounding = 4;

AxisSet support_of_all(const Loop& loop, const std::vector<ValueId>& values) {
  AxisSet support = 0;
  for (const ValueId value : values) support |= loop.ops[value].support;
  return support;
}

bool find_operands(const Loop& loop, Matmul& matmul) {
  const Op& first = loop.ops[matmul.dots[0]];
  for (const int place : {0, 1}) {
    const ValueId shared = first.args[place];
    std::vector<ValueId> others;
    for (const ValueId dot : matmul.dots) {
      const auto [a, b, unused] = loop.ops[dot].args;
      if (loop.ops[dot].axes == first.axes && loop.ops[dot].literal == first.literal &&
          (a == shared || b == shared))
        others.push_back(a == shared ? b : a);
    }
    const auto differs = [&](ValueId id) {
      return loop.ops[id].dtype != loop.ops[others[0]].dtype;
    };
    if (others.size() < matmul.dots.size() || std::ranges::any_of(others, differs)) continue;
    (place == 0 ? matmul.left : matmul.right) = {shared};
    (place == 0 ? matmul.right : matmul.left) = std::move(others);
    return true;
  }
  return false;
}

// Sorts the axes as they lie in the memory of `operand`.
std::vector<int> in_order_of(const Loop& loop, AxisSet set, ValueId operand) {
  std::vector<int> axes = axes_in(set);
  if (axes.size() < 2) return axes;
  const Op* load = largest_load_for(loop, operand);
  if (load == nullptr) return axes;
  std::ranges::stable_sort(axes, std::greater<>(), [&](int axis) {
    return stride_along(load->index, axis).value_or(1)->hint;
  });
  return axes;
}

bool find_groups(const Loop& loop, Matmul& matmul) {
  const ValueId mask = loop.ops[matmul.dots[0]].mask;
  if (std::ranges::any_of(matmul.dots, [&](ValueId id) { return loop.ops[id].mask != mask; }))
    return false;
  if (mask == kNone) return true;
  matmul.groups = Groups::of(loop, mask);
  if (!matmul.groups) return false;
  const auto& [first, end, position, axes] = *matmul.groups;
  matmul.has_ragged_rows = (position->axes & loop.dot_axes()) == 0;
  if (!matmul.has_ragged_rows) return (axes & loop.dot_axes()) == 0;
  // The kernel takes the groups in order, which several axes would not tell.
  return (axes & ~loop.dot_axes()) == 0 && std::popcount(axes) <= 1 && axes != loop.dot_axes() &&
         loop.points(axes).constant().value_or(INT64_MAX) <= kMostGroups;
}

// Puts the axes that groups divide in the order in which those count them.
bool follow_groups(const Loop& loop, const Groups& groups, Matmul& matmul) {
  std::vector<int>& ragged = matmul.has_ragged_rows ? matmul.m_axes : matmul.k_axes;
  std::ranges::stable_sort(ragged, std::greater<>(), [&](int axis) {
    return stride_along(groups.position, axis).value_or(0)->hint;
  });
  Expr position = 0;
  for (const int axis : ragged) position = position * loop.extents[axis] + loop.axis(axis);
  return !ragged.empty() && position == groups.position && !matmul.n_axes.empty() &&
         !matmul.m_axes.empty() && (!matmul.has_ragged_rows || matmul.batch_axes.empty());
}

// Its length must not depend on the launch, and tiles must hold whole sub-rows.
bool can_be_subrow(const Loop& loop, const Op& reduction, const Matmul& matmul) {
  const auto length = loop.points(reduction.axes).constant();
  return std::has_single_bit(reduction.axes) && (reduction.axes & set_of(matmul.n_axes)) != 0 &&
         length && *length <= kLongestSubrow &&
         (matmul.n_axes.size() == 1 || std::has_single_bit(static_cast<uint64_t>(*length)));
}

bool classify_reduction(const Loop& loop, const Op& reduction, Matmul& matmul) {
  Passes& passes = matmul.passes;
  if (reduction.is(OpKind::Scan)) return false;
  if (passes.subrow_axis == kNone && can_be_subrow(loop, reduction, matmul))
    passes.subrow_axis = std::countr_zero(reduction.axes);
  if (passes.is_subrow_reduction(reduction)) return true;
  if (passes.reduced == 0) passes.reduced = reduction.axes;
  AxisSet whole_groups = 0;
  for (const auto* group : {&matmul.batch_axes, &matmul.m_axes, &matmul.n_axes})
    whole_groups |= matmul.reduces(*group) ? set_of(*group) : 0;
  return reduction.axes == whole_groups &&
         (matmul.reduces(matmul.m_axes) || matmul.reduces(matmul.n_axes));
}

bool classify_prologue(const Loop& loop, Matmul& matmul) {
  const AxisSet summed = loop.dot_axes();
  const AxisSet rows = summed | set_of(matmul.m_axes);
  std::vector<int> passes_before(loop.ops.size());
  std::vector<bool> is_in_epilogue(loop.ops.size());
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    const AxisSet along = op.axes & summed;
    is_in_epilogue[value] = op.is(OpKind::Dot) || (op.combines_axes() && along == 0);
    if (op.is(OpKind::Dot)) continue;
    int& pass = passes_before[value];
    for_each_input(op, [&](ValueId input) {
      pass = std::max(pass, passes_before[input]);
      is_in_epilogue[value] = is_in_epilogue[value] || is_in_epilogue[input];
    });
    if (pass == 0 && along == 0) continue;
    if (is_in_epilogue[value] || ((op.support | op.axes) & ~rows) != 0 || op.is_scatter() ||
        (along != 0 && along != summed))
      return false;
    if (op.is_effect()) matmul.prologue_effects.push_back(value);
    if (!op.combines_axes()) continue;
    if (!op.is(OpKind::Reduce) || op.axes != summed) return false;
    if (pass == count(matmul.prologue_passes)) matmul.prologue_passes.emplace_back();
    matmul.prologue_passes[pass++].push_back(value);
  }
  return std::ranges::all_of(matmul.right, [&](ValueId id) { return passes_before[id] == 0; });
}

bool is_in_prologue(const Matmul& matmul, ValueId value) {
  return contains(matmul.prologue_effects, value) ||
         std::ranges::any_of(matmul.prologue_passes,
                             [&](const auto& pass) { return contains(pass, value); });
}

// What a value of the epilogue has to wait for.
struct Readiness {
  bool needs_tile = false;
  bool needs_all_tiles = false;
};

bool classify_epilogue(const Loop& loop, Matmul& matmul) {
  Passes& passes = matmul.passes;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (op.is(OpKind::Dot) || is_in_prologue(matmul, value)) continue;
    if (op.is_scatter()) return false;
    if (op.combines_axes() && !classify_reduction(loop, op, matmul)) return false;
  }
  passes.roots.resize(1);
  std::vector<Readiness> readiness(loop.ops.size());
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (is_in_prologue(matmul, value)) continue;
    Readiness& ready = readiness[value];
    for_each_input(op, [&](ValueId input) {
      ready.needs_tile |= readiness[input].needs_tile;
      ready.needs_all_tiles |= readiness[input].needs_all_tiles;
    });
    if (op.is(OpKind::Dot) && (ready.needs_tile || ready.needs_all_tiles)) return false;
    const bool is_final = op.is_effect() && passes.reduced != 0 && !passes.is_inner(op);
    if (is_final ? ready.needs_tile : ready.needs_all_tiles && op.axes != 0) return false;
    const bool spans_tiles = op.is(OpKind::Reduce) && !passes.is_subrow_reduction(op);
    if (op.is_effect() || spans_tiles)
      (is_final ? passes.final_effects : passes.roots[0]).push_back(value);
    ready.needs_tile |= op.combines_axes();
    if (spans_tiles) ready = {.needs_all_tiles = true};
  }
  return true;
}

ValueId rounding_of(const Loop& loop, ValueId dot) {
  ValueId value = dot;
  for (int step = 0; step < kMostOpsBeforeRounding; ++step) {
    std::vector<ValueId> users;
    for (ValueId user = value + 1; user < loop.size(); ++user) {
      for_each_input(loop.ops[user], [&](ValueId input) {
        if (input == value) push_unique(users, user);
      });
    }
    if (users.size() != 1 || loop.ops[users[0]].kind < OpKind::Cast) return kNone;
    value = users[0];
    if (!is_half(loop.ops[value].dtype)) continue;
    const auto needed = loop.needed_by({value}, OpKind::Dot);
    for (ValueId other = 0; other < value; ++other) {
      if (needed[other] && other != dot && loop.ops[other].combines_axes()) return kNone;
    }
    return value;
  }
  return kNone;
}

std::vector<ValueId> roundings_of(const Loop& loop, const std::vector<ValueId>& dots) {
  std::vector<ValueId> rounded;
  for (const ValueId dot : dots) {
    rounded.push_back(rounding_of(loop, dot));
    if (rounded.back() == kNone || loop.ops[rounded.back()].dtype != loop.ops[rounded[0]].dtype)
      return {};
  }
  return rounded;
}

}  // namespace

bool can_keep_left(const Loop& loop, const Matmul& matmul) {
  constexpr int kMostRows = 8;
  constexpr int kMostElements = kMostStreamingWarps * kWarp * kMostKeptVectors * kKeptVectorWidth;
  const int64_t rows = loop.points(set_of(matmul.m_axes)).constant().value_or(0);
  const int64_t depth = loop.points(loop.dot_axes()).constant().value_or(0);
  return rows > 0 && rows <= kMostRows && depth > 0 && depth % kKeptVectorWidth == 0 &&
         depth <= kMostElements / power_of_two_above(rows) && matmul.batch_axes.empty() &&
         !matmul.groups && matmul.left.size() == 1 && is_half(loop.ops[matmul.left[0]].dtype) &&
         matmul.passes.subrow_axis == kNone && largest_load_for(loop, matmul.right[0]) != nullptr;
}

std::vector<bool> needed_in_epilogue(const Loop& loop, const Matmul& matmul) {
  return loop.needed_by(matmul.passes.roots[0], OpKind::Dot);
}

const Op* largest_load_for(const Loop& loop, ValueId value) {
  const auto needed = loop.needed_by({value});
  const auto points = [&](const Op& op) { return loop.points(op.support)->hint; };
  const Op* largest = nullptr;
  for (ValueId id = 0; id <= value; ++id) {
    const Op& op = loop.ops[id];
    if (needed[id] && op.is(OpKind::Load) && (largest == nullptr || points(op) >= points(*largest)))
      largest = &op;
  }
  return largest;
}

std::optional<Matmul> find_matmul(const Loop& loop, bool is_transposed) {
  Matmul matmul;
  for (ValueId value = 0; value < loop.size(); ++value) {
    if (loop.ops[value].is(OpKind::Dot)) matmul.dots.push_back(value);
  }
  if (matmul.dots.empty() || count(matmul.dots) > kMostDots || !find_operands(loop, matmul) ||
      !find_groups(loop, matmul))
    return std::nullopt;
  if (is_transposed) std::swap(matmul.left, matmul.right);

  const AxisSet kept = loop.all_axes() & ~loop.dot_axes();
  const AxisSet of_left = (support_of_all(loop, matmul.left) | matmul.group_axes()) & kept;
  const AxisSet of_right = (support_of_all(loop, matmul.right) | matmul.group_axes()) & kept;
  matmul.batch_axes = axes_in(of_left & of_right);
  matmul.m_axes = in_order_of(loop, kept & ~of_right, matmul.left[0]);
  matmul.n_axes = in_order_of(loop, of_right & ~of_left, matmul.right[0]);
  matmul.k_axes = in_order_of(loop, loop.dot_axes() & ~matmul.group_axes(), matmul.left[0]);
  if (matmul.groups && !follow_groups(loop, *matmul.groups, matmul)) return std::nullopt;
  if (!classify_prologue(loop, matmul) || !classify_epilogue(loop, matmul) ||
      (matmul.must_keep_left() && !can_keep_left(loop, matmul)))
    return std::nullopt;
  // The tiles that no group needs would leave their partial results unwritten.
  if (matmul.has_ragged_rows && matmul.reduces(matmul.m_axes)) return std::nullopt;

  std::stable_partition(matmul.n_axes.begin(), matmul.n_axes.end(),
                        [&](int axis) { return axis != matmul.passes.subrow_axis; });
  matmul.promotes =
      is_fp8(loop.ops[matmul.left[0]].dtype) && loop.ops[matmul.dots[0]].literal == Scalar();
  matmul.rounded = roundings_of(loop, matmul.dots);
  return matmul;
}

}  // namespace fw
