#include "ir/builder.h"

#include <bit>

#include "ir/evaluate.h"
#include "support/cancellation.h"
#include "support/error.h"
#include "support/hash.h"

namespace fw {
namespace {

uint64_t hash_of(const Op& op) {
  uint64_t hash = mix(op.index->hash, op.literal.integer());
  hash = mix(hash, static_cast<uint64_t>(op.kind) + 256 * static_cast<uint64_t>(op.buffer));
  return mix(hash, op.args[0] + 4099LL * op.args[1] + 16777259LL * op.args[2]);
}

// Tells whether every value of `from` survives the trip to `to`.
bool widens(DType from, DType to) {
  if (from == DType::Bool) return true;
  if (is_float(from) != is_float(to) || size_of(from) >= size_of(to)) return false;
  return is_float(to) || is_unsigned(from) || !is_unsigned(to);
}

// Tells whether an op gives the same bits on every target, so that folding it changes nothing.
bool is_exact(OpKind kind) {
  return kind >= OpKind::Cast && kind <= OpKind::Sqrt && kind != OpKind::Pow &&
         kind != OpKind::Atan2;
}

}  // namespace

AxisSet support_of(const Op& op, const Loop& loop) {
  if (op.is_effect()) return op.axes;
  AxisSet support = op.index->axes;
  for_each_input(op, [&](ValueId input) { support |= loop.ops[input].support; });
  return op.removes_axes() ? support & ~op.axes : support | op.axes;
}

Op with_inputs(Op op, const std::vector<ValueId>& values) {
  for (ValueId& arg : op.args) {
    if (arg != kNone) arg = values[arg];
  }
  if (op.mask != kNone) op.mask = values[op.mask];
  if (op.index->has_indirect) {
    op.index = substitute(op.index, [&](Expr variable) -> std::optional<Expr> {
      if (!variable.is(Expr::Kind::Indirect)) return std::nullopt;
      return Expr::indirect(values[variable->number], variable->operands.back());
    });
  }
  return op;
}

LoopBuilder::LoopBuilder(DeviceId device, std::vector<Expr> extents)
    : loop_{device, std::move(extents), {}}, table_(64, kNone) {}

AxisSet LoopBuilder::add_axis(Expr extent) {
  loop_.extents.push_back(extent);
  return axis_bit(loop_.rank() - 1);
}

std::pair<std::vector<Expr>, AxisSet> LoopBuilder::add_axes(const std::vector<Expr>& extents) {
  std::pair<std::vector<Expr>, AxisSet> added;
  for (const Expr extent : extents) {
    added.second |= add_axis(extent);
    added.first.push_back(loop_.axis(loop_.rank() - 1));
  }
  return added;
}

std::optional<bool> LoopBuilder::known_truth(ValueId value) const {
  if (value == kNone || !op(value).is(OpKind::Constant)) return std::nullopt;
  return op(value).literal.integer() != 0;
}

ValueId LoopBuilder::add(Op op) {
  if (known_truth(op.mask) == true) op.mask = kNone;
  if (known_truth(op.mask) == false) {
    if (op.is_effect()) return kNone;
    if (op.is(OpKind::Load)) return constant({}, op.dtype);
  }
  if (const auto folded = fold(op)) return *folded;
  op.support = support_of(op, loop_);
  return share(op);
}

std::optional<ValueId> LoopBuilder::fold(const Op& op) {
  const auto truth = [&](bool value) {
    return constant(Scalar::of_integer(value ? 1 : 0), DType::Bool);
  };
  if (op.is(OpKind::Test) && is_nonnegative(op.index)) return truth(true);
  if (op.is(OpKind::Test) && is_less(op.index, 0)) return truth(false);
  if (op.is(OpKind::Index) && op.index.constant()) {
    return constant(Scalar::of_integer(op.index->number), op.dtype);
  }
  if (op.is(OpKind::Assert) && known_truth(op.args[0]) == true) return kNone;
  if (op.is(OpKind::Reduce) && op.combine == Combine::Sum) return fold_one_hot_sum(op);
  if (!is_exact(op.kind)) return std::nullopt;

  std::array<Scalar, 3> values;
  bool all_constant = true;
  for (int i = 0; i < info(op.kind).arity; ++i) {
    all_constant &= loop_.ops[op.args[i]].is(OpKind::Constant);
    values[i] = loop_.ops[op.args[i]].literal;
  }
  if (all_constant) {
    return constant(evaluate(op.kind, loop_.ops[op.args[0]].dtype, op.dtype, values), op.dtype);
  }
  return op.is(OpKind::Cast) ? fold_cast(op) : fold_logic(op);
}

std::optional<ValueId> LoopBuilder::fold_cast(const Op& op) {
  const Op& source = loop_.ops[op.args[0]];
  if (source.dtype == op.dtype) return op.args[0];
  if (source.is(OpKind::Cast) && widens(loop_.ops[source.args[0]].dtype, source.dtype)) {
    return cast(source.args[0], op.dtype);
  }
  return std::nullopt;
}

std::optional<ValueId> LoopBuilder::fold_logic(const Op& op) {
  const auto [a, b, c] = op.args;
  if (op.is(OpKind::Select)) {
    if (const auto truth = known_truth(a)) return *truth ? b : c;
    if (b == c) return b;
  }
  if (op.dtype == DType::Bool && (op.is(OpKind::And) || op.is(OpKind::Or))) {
    const bool neutral = op.is(OpKind::And);
    if (const auto truth = known_truth(a)) return *truth == neutral ? b : a;
    if (const auto truth = known_truth(b)) return *truth == neutral ? a : b;
    if (a == b) return a;
  }
  if (op.is(OpKind::Mul) || op.is(OpKind::Div)) {
    const Op& factor = loop_.ops[b];
    if (factor.is(OpKind::Constant) && factor.literal == identity_of(Combine::Prod, op.dtype)) {
      return a;
    }
  }
  return std::nullopt;
}

// A row that is zero but for one position, as a loss's gradient is, adds up to what lies there.
std::optional<ValueId> LoopBuilder::fold_one_hot_sum(const Op& sum) {
  Op term = op(sum.args[0]);
  // Label smoothing adds the same number to each term.
  ValueId floor = kNone;
  for (const int side : {0, 1}) {
    if (!term.is(OpKind::Add) || (op(term.args[side]).support & sum.axes) != 0) continue;
    floor = term.args[side];
    term = op(term.args[1 - side]);
  }
  if (!term.is(OpKind::Select) || !std::has_single_bit(sum.axes)) return std::nullopt;
  const auto [condition, hot, cold] = term.args;
  if (!op(condition).is(OpKind::Eq) || !op(cold).is(OpKind::Constant) ||
      op(cold).literal != Scalar() || (op(hot).support & sum.axes) != 0)
    return std::nullopt;
  const int axis = std::countr_zero(sum.axes);
  // The check may be left with a launch of its own, which costs more than a short row's sum.
  constexpr int64_t kLongestSummed = 8192;
  if (loop_.extents[axis]->hint <= kLongestSummed) return std::nullopt;
  for (const int side : {0, 1}) {
    const Op& own = op(op(condition).args[side]);
    const Op& other = op(op(condition).args[1 - side]);
    if (!own.is(OpKind::Index) || own.index != loop_.axis(axis) || !other.is(OpKind::Index) ||
        (other.support & sum.axes) != 0 || !is_in_range(other.index, loop_.extents[axis]))
      continue;
    const Expr position = other.index;
    ValueId total = apply(OpKind::Add, cold, hot);
    if (floor != kNone) {
      const ValueId terms =
          add({.kind = OpKind::Index, .dtype = DType::I64, .index = loop_.extents[axis]});
      total = apply(OpKind::Add, apply(OpKind::Mul, floor, cast(terms, sum.dtype)), total);
    }
    keep_checks_of(position, total);
    return total;
  }
  return std::nullopt;
}

ValueId LoopBuilder::share(const Op& op) {
  const auto slot_of = [&](const Op& wanted) -> ValueId& {
    size_t slot = hash_of(wanted) & (table_.size() - 1);
    while (table_[slot] != kNone && loop_.ops[table_[slot]] != wanted) {
      slot = (slot + 1) & (table_.size() - 1);
    }
    return table_[slot];
  };
  if (2 * loop_.ops.size() >= table_.size()) {
    table_.assign(4 * table_.size(), kNone);
    for (ValueId value = 0; value < loop_.size(); ++value) slot_of(loop_.ops[value]) = value;
  }
  ValueId& found = slot_of(op);
  if (found == kNone) {
    found = loop_.size();
    loop_.ops.push_back(op);
  }
  return found;
}

ValueId LoopBuilder::apply(OpKind kind, ValueId a, ValueId b, ValueId c) {
  DType type = op(kind == OpKind::Select || kind == OpKind::Shortcut ? b : a).dtype;
  if (info(kind).domain == Domain::Compared) type = DType::Bool;
  return add({.kind = kind, .dtype = type, .args = {a, b, c}});
}

ValueId LoopBuilder::constant(Scalar value, DType type) {
  return share({.kind = OpKind::Constant, .dtype = type, .literal = value});
}

ValueId LoopBuilder::cast(ValueId value, DType type) {
  return add({.kind = OpKind::Cast, .dtype = type, .args = {value, kNone, kNone}});
}

ValueId LoopBuilder::both(ValueId a, ValueId b) {
  if (a == kNone || b == kNone) return a == kNone ? b : a;
  return apply(OpKind::And, a, b);
}

void LoopBuilder::keep_check(ValueId check) {
  // A checked position is never negative, so this assert only ever stands for the check.
  const ValueId holds = apply(OpKind::Le, constant({}, op(check).dtype), check);
  add({.kind = OpKind::Assert,
       .args = {holds, kNone, kNone},
       .axes = op(holds).support,
       .message = op(check).message});
}

void LoopBuilder::keep_checks_of(Expr index, ValueId value) {
  if (!index->has_indirect || value == kNone) return;
  const auto is_used = loop_.needed_by({value});
  for (const ValueId check : indirects_in(index)) {
    if (op(check).may_raise() && !is_used[check]) keep_check(check);
  }
}

Loop LoopBuilder::finish() && {
  Cancellation::poll();
  const auto needed = loop_.needed_by(loop_.effects());
  std::vector<ValueId> renumbered(loop_.ops.size(), kNone);
  ValueId kept = 0;
  for (ValueId value = 0; value < loop_.size(); ++value) {
    if (!needed[value]) continue;
    if (kept != value) loop_.ops[kept] = with_inputs(loop_.ops[value], renumbered);
    renumbered[value] = kept++;
  }
  loop_.ops.resize(kept);
  return std::move(loop_);
}

}  // namespace fw
