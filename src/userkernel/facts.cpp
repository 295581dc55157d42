#include "userkernel/facts.h"

#include <bit>

#include "support/containers.h"
#include "symbolic/polynomial.h"

namespace fw::triton {
namespace {

// Beyond these an expression is no address, and would only be slow to handle.
constexpr int kMostParts = 200;
constexpr int64_t kLargestNumber = int64_t{1} << 40;

// These are in the order of arith.cmpi's predicate.
enum class Comparison : uint8_t { Eq, Ne, Lt, Le, Gt, Ge, Ult, Ule, Ugt, Uge };

std::optional<Expr> if_manageable(Expr e) {
  int parts = 0;
  bool is_small = true;
  const auto note = [&](int64_t number) { is_small &= std::abs(number) <= kLargestNumber; };
  for_each_part(e, [&](Expr part) {
    ++parts;
    if (part.is(Expr::Kind::Constant) || part.is(Expr::Kind::Sum)) note(part->number);
    for (const Term& term : part->terms) note(term.coefficient);
  });
  return parts <= kMostParts && is_small ? std::optional(e) : std::nullopt;
}

// The coefficients of a product must not overflow before if_manageable() sees them.
bool can_multiply(Expr a, Expr b) {
  const auto largest = [](Expr e) {
    int64_t found = std::abs(e.constant_term());
    for (const Term& term : e.terms()) found = std::max(found, std::abs(term.coefficient));
    return static_cast<double>(found);
  };
  return largest(a) * largest(b) <= static_cast<double>(kLargestNumber);
}

// Rewrites `fact` as a tile whose dimension `dim` is at position[dim].
Fact moved(Fact fact, const Shape& shape, const std::vector<Expr>& position) {
  const Replace replace = [&](Expr variable) -> std::optional<Expr> {
    const int dim = lane_axis(shape, 0) - static_cast<int>(variable->number);
    const bool is_lane = variable.is(Expr::Kind::Axis) && dim >= 0 && dim < count(shape);
    return is_lane ? std::optional(position[dim]) : std::nullopt;
  };
  if (fact.value) fact.value = substitute(*fact.value, replace);
  for (Expr& term : fact.truth.terms) term = substitute(term, replace);
  return fact;
}

Fact reshaped(const Fact& fact, const Shape& from, const Shape& to) {
  Expr flat = 0;
  for (int dim = 0; dim < count(to); ++dim) flat = flat * to[dim] + lane(to, dim);
  std::vector<Expr> position(from.size());
  for (int dim = count(from) - 1; dim >= 0; --dim) {
    position[dim] = mod(flat, from[dim]);
    flat = floor_div(flat, from[dim]);
  }
  return moved(fact, from, position);
}

Fact constant(const Operation& op) {
  std::string_view text = op.attribute("value");
  if (text.starts_with("dense<")) text.remove_prefix(text.find('<') + 1);
  const int bits = op.result_types[0].integer_bits();
  if (bits == 1 && (text.starts_with("true") || text.starts_with("false")))
    return Fact::of(Condition::that_is_nonnegative(text.starts_with("true") ? 0 : -1));
  const auto number = bits > 1 && !text.starts_with("0x") ? leading_integer(text) : std::nullopt;
  const bool is_usable = number && *number >= -kLargestNumber && *number <= kLargestNumber;
  return Fact::of(is_usable ? std::optional<Expr>(*number) : std::nullopt);
}

class Evaluator {
 public:
  Evaluator(const Operation& op, const std::vector<Fact>& operands, Assumptions& assumptions)
      : op_(op), in_(operands), assumptions_(assumptions), shape_(op.result_types[0].shape) {}

  [[nodiscard]] std::optional<Fact> known_result() const {
    if (is("arith.constant")) return constant(op_);
    if (is("tt.make_range") && shape_.size() == 1)
      return Fact::of(if_manageable(lane(shape_, 0) + Expr(op_.number("start") % kLargestNumber)));
    if (is("tt.make_tensor_descriptor") && in_.size() % 2 == 1) return descriptor();
    if (is("arith.select") && in_.size() == 3) return selected(in_[0].truth, in_[1], in_[2]);
    if (in_.size() == 1) return of_one();
    if (is("tt.addptr") && in_.size() == 2) return offset();
    if (in_.size() != 2 || !Fact::made_from(in_).bases.empty()) return std::nullopt;
    if (op_.operand_types[0].integer_bits() == 1) return logic();
    if (is("arith.cmpi")) return Fact::of(comparison());
    const auto number = arithmetic();
    return number ? std::optional(Fact::of(if_manageable(*number))) : std::nullopt;
  }

 private:
  [[nodiscard]] bool is(std::string_view name) const { return op_.name == name; }
  [[nodiscard]] std::optional<Expr> exact(int place) const {
    return unwrapped(in_[place], op_.operand_types[place], assumptions_);
  }
  [[nodiscard]] std::optional<Expr> natural(int place) const {
    const auto number = exact(place);
    return number && assumptions_.is_nonnegative(*number) ? number : std::nullopt;
  }

  [[nodiscard]] std::optional<Fact> of_one() const {
    const Type& from = op_.operand_types[0];
    const Type& to = op_.result_types[0];
    if (is("tt.splat") || is("tt.broadcast")) return in_[0];
    if (is("tt.bitcast") && from.is_pointer() && to.is_pointer() && from.bytes() == to.bytes())
      return in_[0];
    // A reshape that may reorder leaves open which position gets which element.
    if (is("tt.expand_dims") || (is("tt.reshape") && op_.attribute("allow_reorder").empty()))
      return reshaped(in_[0], from.shape, shape_);
    if (is("tt.trans")) return transposed();
    if (!in_[0].bases.empty()) return std::nullopt;
    if (is("arith.trunci") && to.integer_bits() > 1) return in_[0];
    if (is("arith.extui"))
      return Fact::of(from.integer_bits() == 1 ? in_[0].truth.as_number() : natural(0));
    return is("arith.extsi") ? std::optional(Fact::of(exact(0))) : std::nullopt;
  }

  [[nodiscard]] std::optional<Fact> transposed() const {
    const Shape& from = op_.operand_types[0].shape;
    const auto order = op_.numbers("order");
    if (order.size() != from.size() || order.size() != shape_.size()) return std::nullopt;
    std::vector<Expr> position(from.size());
    for (int dim = 0; dim < count(order); ++dim) {
      if (order[dim] < 0 || order[dim] >= count(from)) return std::nullopt;
      position[order[dim]] = lane(shape_, dim);
    }
    return moved(in_[0], from, position);
  }

  [[nodiscard]] Fact offset() const {
    Fact pointer = Fact::made_from(in_);
    const auto step = in_[0].value ? exact(1) : std::nullopt;
    if (step) pointer.value = if_manageable(*in_[0].value + *step);
    return pointer;
  }

  // Its operands are a pointer, the sizes and the strides.
  [[nodiscard]] Fact descriptor() const {
    Fact made = in_[0];
    for (int place = 1; place < count(in_); ++place) {
      const auto number = exact(place);
      if (!number) return Fact::made_from(in_);
      (2 * place < count(in_) ? made.sizes : made.strides).push_back(*number);
    }
    return made;
  }

  [[nodiscard]] std::optional<Fact> logic() const {
    const Condition& a = in_[0].truth;
    const Condition& b = in_[1].truth;
    if (is("arith.andi")) return Fact::of(a & b);
    if (is("arith.ori") && (a.is_never() || b.is_never())) return Fact::of(a.is_never() ? b : a);
    if (is("arith.xori") && b.is_exact && b.terms.empty()) return Fact::of(a.negated());
    return std::nullopt;
  }

  [[nodiscard]] Condition comparison() const {
    using enum Comparison;
    const int64_t predicate = op_.number("predicate");
    if (predicate < 0 || predicate > static_cast<int>(Uge)) return Condition::unknown();
    const auto kind = static_cast<Comparison>(predicate);
    const auto a = kind >= Ult ? natural(0) : exact(0);
    const auto b = kind >= Ult ? natural(1) : exact(1);
    if (!a || !b) return Condition::unknown();
    const auto holds = Condition::that_is_nonnegative;
    const Condition equal = holds(*a - *b) & holds(*b - *a);
    if (kind == Eq || kind == Ne) return kind == Eq ? equal : equal.negated();
    if (kind == Lt || kind == Ult) return holds(*b - *a - 1);
    if (kind == Gt || kind == Ugt) return holds(*a - *b - 1);
    return holds(kind == Le || kind == Ule ? *b - *a : *a - *b);
  }

  // Sums and products wrap as their operands do, so they need no proof that nothing overflows.
  [[nodiscard]] std::optional<Expr> arithmetic() const {
    if (!in_[0].value || !in_[1].value) return std::nullopt;
    const Expr a = *in_[0].value;
    const Expr b = *in_[1].value;
    if (is("arith.addi")) return a + b;
    if (is("arith.subi")) return a - b;
    if (is("arith.muli")) return can_multiply(a, b) ? std::optional(a * b) : std::nullopt;
    const int64_t number = b.constant().value_or(-1);
    const bool is_shift = number >= 0 && number < std::min(32, op_.operand_types[0].integer_bits());
    const Expr power = int64_t{1} << (is_shift ? number : 0);
    if (is("arith.shli") && is_shift && can_multiply(a, power)) return a * power;
    if (is_shift && ((is("arith.shrsi") && exact(0)) || (is("arith.shrui") && natural(0))))
      return floor_div(a, power);
    if (is("arith.andi") && number >= 0 && std::has_single_bit(static_cast<uint64_t>(number) + 1))
      return mod(a, number + 1);
    if (is("arith.minsi") || is("arith.maxsi")) {
      if (exact(0) && exact(1)) return is("arith.minsi") ? min(a, b) : max(a, b);
    }
    const bool divides = is("arith.divsi") || is("arith.divui");
    if (!divides && !is("arith.remsi") && !is("arith.remui")) return std::nullopt;
    // Triton rounds towards zero, and an Expr down.
    if (!natural(0) || !exact(1) || !assumptions_.is_nonnegative(b - 1)) return std::nullopt;
    return divides ? floor_div(a, b) : mod(a, b);
  }

  const Operation& op_;
  const std::vector<Fact>& in_;
  Assumptions& assumptions_;
  const Shape& shape_;
};

bool touches_no_memory(const Operation& op) {
  constexpr auto kHarmless = std::to_array<std::string_view>(
      {"tt.addptr", "tt.bitcast", "tt.broadcast", "tt.cat", "tt.expand_dims", "tt.gather",
       "tt.int_to_ptr", "tt.join", "tt.make_range", "tt.make_tensor_descriptor", "tt.ptr_to_int",
       "tt.reshape", "tt.splat", "tt.trans", "tt.unsplat"});
  return op.name.starts_with("arith.") || contains(kHarmless, op.name);
}

}  // namespace

Condition Condition::that_is_nonnegative(Expr term) {
  if (is_nonnegative(term)) return {};
  return {{is_nonnegative(-term - 1) ? -1 : term}};
}

bool Condition::is_never() const { return contains(terms, Expr(-1)); }

Condition Condition::negated() const {
  if (is_never()) return {};
  if (!is_exact || terms.size() > 1) return unknown();
  return that_is_nonnegative(terms.empty() ? -1 : -terms[0] - 1);
}

std::optional<Expr> Condition::as_number() const {
  if (is_never()) return 0;
  if (!is_exact) return std::nullopt;
  Expr least = 0;
  for (const Expr term : terms) least = min(least, term);
  return max(least + 1, 0);
}

Condition operator&(Condition a, const Condition& b) {
  for (const Expr term : b.terms) push_unique(a.terms, term);
  a.is_exact &= b.is_exact;
  return a;
}

Fact Fact::made_from(const std::vector<Fact>& sources) {
  Fact made;
  for (const Fact& source : sources) extend(made.bases, source.bases);
  sort_unique(made.bases);
  return made;
}

Fact selected(const Condition& condition, const Fact& yes, const Fact& no) {
  const auto flag = condition.as_number();
  if (flag && flag->constant()) return *flag == 1 ? yes : no;
  if (no.truth.is_never()) return Fact::of(condition & yes.truth);
  Fact either = Fact::made_from({yes, no});
  if (!yes.value || !no.value || yes.bases != no.bases || !yes.sizes.empty()) return either;
  if (yes.value == no.value) return yes;
  if (flag) either.value = if_manageable(*no.value + *flag * (*yes.value - *no.value));
  return either;
}

Expr with_bounds(Expr index, const Condition& mask, Assumptions& assumptions) {
  for (const Expr term : mask.terms) {
    auto groups = by_variable(-term);
    std::erase_if(groups, [](const Strided& group) { return group.variable == 1; });
    Expr bounded = 0;
    for (const auto& [scale, variable] : groups) bounded += scale * variable;
    const auto own = by_variable(index);
    const auto stride_for = [&](const Strided& group) {
      const auto found = std::ranges::find(own, group.variable, &Strided::variable);
      return found == own.end() ? std::nullopt : exact_div(found->scale, group.scale);
    };
    const auto stride = groups.empty() ? std::nullopt : stride_for(groups[0]);
    const auto has_stride = [&](const Strided& group) { return stride_for(group) == stride; };
    if (stride && std::ranges::all_of(groups, has_stride) && assumptions.is_nonnegative(bounded))
      index += *stride * (Expr::within(bounded, term + bounded + 1) - bounded);
  }
  return index;
}

std::optional<Expr> unwrapped(const Fact& fact, const Type& type, Assumptions& assumptions) {
  const int bits = type.integer_bits();
  const bool is_known = fact.value && fact.bases.empty() && bits > 1;
  return is_known && assumptions.fits(*fact.value, bits) ? fact.value : std::nullopt;
}

std::optional<Fact> computed(const Operation& op, const std::vector<Fact>& operands,
                             Assumptions& assumptions) {
  if (op.results.size() != 1 || !op.regions.empty() || !touches_no_memory(op)) return std::nullopt;
  auto known = Evaluator(op, operands, assumptions).known_result();
  return known ? std::move(known) : Fact::made_from(operands);
}

}  // namespace fw::triton
