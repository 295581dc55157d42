#include "schedule/attention/merging.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/tile_program.h"

namespace fw {
namespace {

// Moves the factors that a row's reductions give out of each Dot, to after its sum. So a softmax's
// division follows the product with the values.
class Factoring {
 public:
  explicit Factoring(const Loop& loop)
      : loop_(loop), builder_(loop.device, loop.extents), is_late_(loop.ops.size()) {}

  std::optional<Loop> run() && {
    const ValueId exponential = softmax_exponential(loop_);
    for (ValueId value = 0; value < loop_.size(); ++value) {
      const Op& op = loop_.ops[value];
      is_late_[value] = op.is(OpKind::Reduce);
      for_each_input(op, [&](ValueId input) {
        is_late_[value] = is_late_[value] || (is_late_[input] && value != exponential);
      });
      Op copy = with_inputs(op, copies_);
      afterwards_.clear();
      if (op.is(OpKind::Dot)) copy.args[0] = without_factors(op.args[0]);
      if (op.is(OpKind::Dot) && copy.args[0] == kNone) return std::nullopt;
      ValueId result = builder_.add(copy);
      for (const auto& apply : afterwards_) result = apply(result);
      copies_.push_back(result);
    }
    return std::move(builder_).finish();
  }

 private:
  [[nodiscard]] bool is_of_row(ValueId value) const {
    return !has_axis(loop_.ops[value].support, kColumnAxis);
  }

  // Gives kNone unless the value is linear in all that is late.
  ValueId without_factors(ValueId value) {
    if (!is_late_[value]) return copies_[value];
    const Op& op = loop_.ops[value];
    const auto [a, b, c] = op.args;
    int place = 0;  // This operand is the one that the value is linear in.
    ValueId other = b;
    if (op.is(OpKind::Mul) && (is_of_row(a) || !is_late_[a]) && !is_of_row(b)) {
      std::tie(place, other) = std::pair(1, a);
    } else if (op.is(OpKind::Select) &&
               (real_constant(loop_, b) == 0 || real_constant(loop_, c) == 0)) {
      std::tie(place, other) = std::pair(real_constant(loop_, b) == 0 ? 2 : 1, a);
    } else if (!is_float(op.dtype) ||
               (!op.is(OpKind::Mul) && !op.is(OpKind::Div) && !op.is(OpKind::Cast))) {
      return kNone;
    }
    const ValueId inner = without_factors(op.args[place]);
    Op copy = with_inputs(op, copies_);
    copy.args[place] = inner;
    if (inner == kNone || other == kNone || !is_late_[other])
      return inner == kNone ? kNone : builder_.add(copy);
    if (!is_of_row(other) || math_type(op.dtype) != DType::F32) return kNone;
    afterwards_.emplace_back([this, copy, place](ValueId sum) mutable {
      copy.dtype = DType::F32;
      copy.args[place] = sum;
      if (copy.is(OpKind::Select)) copy.args[3 - place] = builder_.constant({}, DType::F32);
      return builder_.add(copy);
    });
    return inner;
  }

  const Loop& loop_;
  LoopBuilder builder_;
  std::vector<bool> is_late_;  // It needs a finished reduction.
  std::vector<ValueId> copies_;
  std::vector<std::function<ValueId(ValueId)>> afterwards_;
};

}  // namespace

std::optional<Loop> followed_by(const Loop& earlier, const Loop& later, const AxisMap& map) {
  LoopBuilder builder(earlier.device, earlier.extents);
  const std::vector<ValueId> copies = copy_ops(builder, earlier, AxisMap::identity(earlier));
  bool reads_elsewhere = false;
  copy_ops(builder, later, map, [&](ValueId, Op& op) -> std::optional<ValueId> {
    const auto store = std::ranges::find_if(earlier.ops, [&](const Op& other) {
      return op.is(OpKind::Load) && other.is(OpKind::Store) && other.buffer == op.buffer;
    });
    if (store == earlier.ops.end()) return std::nullopt;
    reads_elsewhere |= store->index != op.index;
    return copies[store->args[0]];
  });
  if (reads_elsewhere) return std::nullopt;
  return std::move(builder).finish();
}

std::optional<Loop> merge_tile_programs(const Loop& earlier, const Loop& later) {
  const auto merged = earlier.extents == later.extents
                          ? followed_by(earlier, later, AxisMap::identity(later))
                          : std::nullopt;
  if (!merged) return std::nullopt;
  const auto scores = [](const Loop& loop) {
    return std::ranges::count(loop.ops, OpKind::Score, &Op::kind);
  };
  return scores(*merged) < scores(earlier) + scores(later) ? Factoring(*merged).run()
                                                           : std::nullopt;
}

}  // namespace fw
