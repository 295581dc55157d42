#include "schedule/fusion/merge.h"

#include "ir/canonical.h"
#include "schedule/fusion/recompute.h"
#include "support/containers.h"

namespace fw {
namespace {

// Other producers of an operand are inlined, which is no matter of pairing axes.
bool reduces_for_operand(const Loop& producer, const Loop& matmul) {
  const AxisSet summed = matmul.dot_axes();
  if (summed == 0 || std::ranges::none_of(producer.ops, &Op::removes_axes)) return false;
  const auto stored = producer.buffers_of(OpKind::Store);
  return std::ranges::any_of(matmul.ops, [&](const Op& op) {
    return op.is(OpKind::Load) && (op.support & summed) != 0 && contains(stored, op.buffer);
  });
}

// Pairs the axes of two loops so that they walk shared buffers in step, splitting axes as needed.
class AxisMatcher {
 public:
  AxisMatcher(const Loop& first, const Loop& second) : sides_{Side(first), Side(second)} {
    // A matmul's K axes can be paired only with another matmul's, or with the rows of its prologue.
    if (second.dot_axes() == 0) sides_[0].apart = first.dot_axes();
    if (first.dot_axes() == 0 && !reduces_for_operand(first, second))
      sides_[1].apart = second.dot_axes();
  }

  // Returns false if each loop has an axis that the other lacks.
  bool match() {
    match_by_shared_buffers();
    while (match_by_extent()) {
    }
    const auto first = sides_[0].unmatched();
    const auto second = sides_[1].unmatched();
    if (!first.empty() && !second.empty()) return false;
    // The smaller loop runs at position 0 of the extra axes, so that position has to exist.
    const Side& larger = sides_[first.empty() ? 1 : 0];
    return count(larger.extents) <= kMaxRank &&
           std::ranges::all_of(larger.unmatched(),
                               [&](int axis) { return is_less(0, larger.extents[axis]); });
  }

  struct Result {
    std::vector<Expr> extents;
    std::array<AxisMap, 2> maps;
  };

  [[nodiscard]] Result result() const {
    const auto& [first, second] = sides_;
    Result joint{first.extents, {AxisMap::onto(first.original), {}}};
    std::vector<Expr> placed;
    for (int axis = 0; axis < count(second.extents); ++axis) {
      int partner = second.partner[axis];
      if (partner == kNone) {
        partner = count(joint.extents);
        joint.extents.push_back(second.extents[axis]);
      }
      placed.push_back(Expr::axis(partner, second.extents[axis]));
    }
    std::vector<Expr> values = second.original;
    for (Expr& value : values) value = substitute_axes(value, placed);
    joint.maps[1] = AxisMap::onto(std::move(values));
    return joint;
  }

 private:
  struct Side {
    explicit Side(const Loop& loop)
        : loop(loop),
          extents(loop.extents),
          original(loop.axes()),
          partner(loop.extents.size(), kNone) {
      for (const Op& op : loop.ops) {
        if (op.is(OpKind::Scan)) unsplittable |= op.axes;
      }
    }

    [[nodiscard]] std::vector<int> unmatched() const {
      std::vector<int> axes;
      for (int axis = 0; axis < count(extents); ++axis) {
        if (partner[axis] == kNone && !has_axis(apart, axis)) axes.push_back(axis);
      }
      return axes;
    }

    [[nodiscard]] Expr index(ValueId access) const {
      const Expr plain = without_assumptions(loop.ops[access].index);
      return count(extents) == loop.rank() ? plain : substitute_axes(plain, original);
    }

    // Returns the new inner axis, or kNone.
    int split(int axis, Expr inner) {
      const auto outer = exact_div(extents[axis], inner);
      if (!outer || has_axis(unsplittable, axis) || count(extents) >= kMaxRank) return kNone;
      const AxisSplit parts = split_axis({.extents = extents, .ops = {}}, axis, *outer, inner);
      for (Expr& value : original) value = substitute_axes(value, parts.map.values);
      extents = parts.extents;
      partner.push_back(kNone);
      return count(extents) - 1;
    }

    const Loop& loop;
    std::vector<Expr> extents;
    std::vector<Expr> original;  // Each of the loop's own axes, in terms of `extents`.
    std::vector<int> partner;
    AxisSet unsplittable = 0;
    AxisSet apart = 0;
  };

  // Lists the first loop's accesses: stores first, since dependencies have to match, then by size.
  [[nodiscard]] std::vector<ValueId> leading_accesses() const {
    const Loop& first = sides_[0].loop;
    std::vector<ValueId> found;
    std::vector<std::pair<bool, int64_t>> weights(first.ops.size());
    for (ValueId value = 0; value < first.size(); ++value) {
      const Op& op = first.ops[value];
      if (!op.is_access() || op.index->axes == 0) continue;
      found.push_back(value);
      weights[value] = {op.is(OpKind::Store), first.points(op.index->axes)->hint};
    }
    std::ranges::stable_sort(found, std::greater<>(),
                             [&](ValueId value) { return weights[value]; });
    return found;
  }

  // Many accesses to one buffer make quadratically many pairs, so this stops as soon as it can.
  void match_by_shared_buffers() {
    const auto& [first, second] = sides_;
    for (const ValueId a : leading_accesses()) {
      if (first.unmatched().empty() || second.unmatched().empty()) return;
      for (ValueId b = 0; b < second.loop.size(); ++b) {
        if (second.loop.ops[b].buffer != first.loop.ops[a].buffer) continue;
        while (match_by_stride(a, b)) {
        }
      }
    }
  }

  bool pair_up(int a, int b) {
    auto& [first, second] = sides_;
    if (first.extents[a] != second.extents[b]) {
      if (const int inner = first.split(a, second.extents[b]); inner != kNone) {
        a = inner;
      } else {
        b = second.split(b, first.extents[a]);
      }
      if (b == kNone) return false;
    }
    first.partner[a] = b;
    second.partner[b] = a;
    return true;
  }

  bool match_by_stride(ValueId first_access, ValueId second_access) {
    const auto first_axes = sides_[0].unmatched();
    const auto second_axes = sides_[1].unmatched();
    if (first_axes.empty() || second_axes.empty()) return false;
    const Expr first_index = sides_[0].index(first_access);
    const Expr second_index = sides_[1].index(second_access);
    for (const int a : first_axes) {
      const auto stride = stride_along(first_index, a);
      if (!stride || *stride == 0) continue;
      for (const int b : second_axes) {
        if (stride_along(second_index, b) == stride && pair_up(a, b)) return true;
      }
    }
    return false;
  }

  // No shared buffer says how the remaining axes correspond, so any pairing is as good.
  bool match_by_extent() {
    const auto first = sides_[0].unmatched();
    const auto second = sides_[1].unmatched();
    if (first.empty() || second.empty()) return false;
    for (const int a : first) {
      for (const int b : second) {
        if (sides_[0].extents[a] == sides_[1].extents[b]) return pair_up(a, b);
      }
    }
    return pair_up(first.back(), second.back());
  }

  std::array<Side, 2> sides_;
};

Merged merge_paired(const Loop& first, const Loop& second, const AxisMatcher::Result& pairing,
                    const std::vector<Buffer>& buffers,
                    const std::function<bool(BufferId)>& is_dead) {
  const auto& [extents, maps] = pairing;

  LoopBuilder builder(first.device, extents);
  const auto first_values = copy_ops(builder, first, maps[0], [&](ValueId, Op& op) {
    return op.is(OpKind::Store) && is_dead(op.buffer) ? std::optional(kNone) : std::nullopt;
  });
  const Placed placed{maps[0], first_values, second.dot_axes() == 0};
  const auto stored = first.buffers_of(OpKind::Store);
  Recomputer recomputer(builder, first, buffers, &placed);
  BufferId mismatched = kNone;
  copy_ops(builder, second, maps[1], [&](ValueId, Op& op) -> std::optional<ValueId> {
    if (mismatched != kNone || !op.is(OpKind::Load) || !contains(stored, op.buffer))
      return std::nullopt;
    const auto value = recomputer.value_of(op);
    if (!value) mismatched = op.buffer;
    return value;
  });
  if (mismatched != kNone) return Refusal{Refusal::Reason::IndexMismatch, mismatched};
  return canonical(std::move(builder).finish());
}

}  // namespace

std::vector<Merged> merge_loops(const Loop& first, const Loop& second,
                                const std::vector<Buffer>& buffers,
                                const std::function<bool(BufferId)>& is_dead) {
  std::vector<Merged> found;
  AxisMatcher matcher(first, second);
  const bool matches = matcher.match();
  const auto pairing = matches ? matcher.result() : AxisMatcher::Result();
  found.push_back(matches ? merge_paired(first, second, pairing, buffers, is_dead)
                          : Refusal{Refusal::Reason::Shapes});
  if (first.extents == second.extents && pairing.maps[1].values != second.axes()) {
    const AxisMap same = AxisMap::identity(first);
    found.push_back(merge_paired(first, second, {first.extents, {same, same}}, buffers, is_dead));
  }
  return found;
}

}  // namespace fw
