#include "schedule/attention/index_folding.h"

#include <array>
#include <optional>

#include "ir/rewrite.h"
#include "symbolic/magnitude.h"

namespace fw {
namespace {

// No sum of two such values overflows 32 bits.
constexpr double kLargestMagnitude = 0x1p29;

class Folding {
 public:
  explicit Folding(const Loop& loop) : builder_(loop.device, loop.extents) {
    copy_ops(builder_, loop, AxisMap::identity(loop), [&](ValueId, Op& op) { return fold(op); });
  }

  Loop finish() && { return std::move(builder_).finish(); }

 private:
  // A choice between two constants.
  struct Choice {
    ValueId condition;
    ValueId yes;
    ValueId no;
  };

  [[nodiscard]] std::optional<Expr> index_in(ValueId value) const {
    if (value == kNone) return std::nullopt;
    const Op& op = builder_.op(value);
    if (op.dtype != DType::I32 && op.dtype != DType::I64) return std::nullopt;
    if (!op.is(OpKind::Index) && !op.is(OpKind::Constant)) return std::nullopt;
    const Expr index = op.is(OpKind::Index) ? op.index : op.literal.integer();
    return !index->has_indirect && typical_magnitude(index) < kLargestMagnitude
               ? std::optional(index)
               : std::nullopt;
  }

  // Gives x for abs(x), if that is an index.
  [[nodiscard]] std::optional<Expr> under_abs(ValueId value) const {
    return builder_.op(value).is(OpKind::Abs) ? index_in(builder_.op(value).args[0]) : std::nullopt;
  }

  ValueId test(Expr index) { return builder_.add({.kind = OpKind::Test, .index = index}); }
  ValueId both(Expr a, Expr b) { return builder_.apply(OpKind::And, test(a), test(b)); }

  std::optional<ValueId> fold_comparison(const Op& op) {
    const auto a = index_in(op.args[0]);
    const auto b = index_in(op.args[1]);
    const int strictness = op.is(OpKind::Lt) ? 1 : 0;
    if (op.is(OpKind::Eq) || op.is(OpKind::Ne)) {
      if (!a || !b) return std::nullopt;
      return op.is(OpKind::Eq) ? both(*a - *b, *b - *a)
                               : builder_.apply(OpKind::Not, both(*a - *b, *b - *a));
    }
    if (a && b) return test(*b - *a - strictness);
    if (const auto x = under_abs(op.args[0]); x && b)
      return both(*b - *x - strictness, *b + *x - strictness);
    if (const auto x = under_abs(op.args[1]); x && a)
      return builder_.apply(OpKind::Or, test(*x - *a - strictness), test(-*x - *a - strictness));
    return std::nullopt;
  }

  std::optional<ValueId> fold_arithmetic(const Op& op) {
    const auto a = index_in(op.args[0]);
    const auto b = index_in(op.args[1]);
    if (!a || (op.dtype != DType::I32 && op.dtype != DType::I64)) return std::nullopt;
    std::optional<Expr> result;
    if (op.is(OpKind::Cast) || (op.is(OpKind::CheckIndex) && is_in_range(*a, op.index))) result = a;
    if (op.is(OpKind::Neg)) result = -*a;
    if (b && op.is(OpKind::Add)) result = *a + *b;
    if (b && op.is(OpKind::Sub)) result = *a - *b;
    // A product of unbounded sizes could wrap in 32 bits, which an index never does.
    if (b && op.is(OpKind::Mul) &&
        (op.dtype == DType::I64 || magnitude(*a * *b) < kLargestMagnitude))
      result = *a * *b;
    if (!result) return std::nullopt;
    return builder_.add({.kind = OpKind::Index, .dtype = op.dtype, .index = *result});
  }

  std::optional<Choice> choice_in(ValueId value) {
    const Op op = builder_.op(value);
    const auto is_constant = [&](int arg) {
      return builder_.op(op.args[arg]).is(OpKind::Constant);
    };
    if (op.is(OpKind::Select) && is_constant(1) && is_constant(2))
      return Choice{op.args[0], op.args[1], op.args[2]};
    if (!op.is(OpKind::Cast) || builder_.op(op.args[0]).dtype != DType::Bool) return std::nullopt;
    const auto number = [&](int truth) {
      return builder_.cast(builder_.constant(Scalar::of_integer(truth), DType::Bool), op.dtype);
    };
    return Choice{op.args[0], number(1), number(0)};
  }

  // Gives a Select, as logic if it chooses between truths.
  ValueId select(ValueId condition, ValueId yes, ValueId no) {
    for (const bool is_yes : {true, false}) {
      const Op known = builder_.op(is_yes ? yes : no);
      if (!known.is(OpKind::Constant) || known.dtype != DType::Bool || yes == no) continue;
      const bool is_true = known.literal != Scalar();
      return builder_.apply(is_true ? OpKind::Or : OpKind::And,
                            is_true == is_yes ? condition : builder_.apply(OpKind::Not, condition),
                            is_yes ? no : yes);
    }
    return builder_.apply(OpKind::Select, condition, yes, no);
  }

  std::optional<ValueId> fold_choice(const Op& op) {
    if (op.is(OpKind::Select)) return select(op.args[0], op.args[1], op.args[2]);
    if (op.kind < OpKind::Cast || op.kind > OpKind::Le) return std::nullopt;
    std::optional<Choice> choice;
    std::array branches = {op, op};
    for (int arg = 0; arg < info(op.kind).arity; ++arg) {
      if (builder_.op(op.args[arg]).is(OpKind::Constant)) continue;
      if (choice || !(choice = choice_in(op.args[arg]))) return std::nullopt;
      branches[0].args[arg] = choice->yes;
      branches[1].args[arg] = choice->no;
    }
    if (!choice) return std::nullopt;
    const ValueId yes = builder_.add(branches[0]);
    return select(choice->condition, yes, builder_.add(branches[1]));
  }

  std::optional<ValueId> fold(Op& op) {
    if (op.index->has_indirect) {
      op.index = substitute(op.index, [&](Expr variable) {
        return variable.is(Expr::Kind::Indirect) ? index_in(static_cast<ValueId>(variable->number))
                                                 : std::nullopt;
      });
    }
    const auto folded =
        info(op.kind).domain == Domain::Compared ? fold_comparison(op) : fold_arithmetic(op);
    return folded ? folded : fold_choice(op);
  }

  LoopBuilder builder_;
};

}  // namespace

Loop with_indices_folded(const Loop& loop) { return Folding(loop).finish(); }

}  // namespace fw
