// Proofs of inequalities, and the simplifications that rest on them.

#include "symbolic/intern.h"
#include "symbolic/memo.h"
#include "symbolic/polynomial.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

enum class End : uint8_t { Low, High };

std::optional<Expr> size_bound(Expr e, End end);

std::optional<Expr> numeric_bound(Expr e, End end) {
  const int64_t value = end == End::Low ? e->range.low : e->range.high;
  return std::abs(value) == Range::kUnbounded ? std::nullopt : std::optional<Expr>(value);
}

std::optional<Expr> variable_bound(Expr variable, End end) {
  if (variable.is_size()) return variable;
  switch (variable->kind) {
    case Kind::Mod:
      if (!variable->operands[1].is_size() || !is_nonnegative(variable->operands[1])) break;
      [[fallthrough]];
    case Kind::Axis:
    case Kind::Indirect:
    case Kind::Within: return end == End::Low ? Expr(0) : variable->operands.back() - 1;
    case Kind::Div: {
      const Expr divisor = variable->operands[1];
      if (!divisor.is_size() || !is_nonnegative(divisor)) break;
      const auto bound = size_bound(variable->operands[0], end);
      if (!bound) break;
      // (d * k - 1) / d = k - 1, which the quotient's own rules miss when d is a sum.
      const auto whole = exact_div(*bound + 1, divisor);
      return whole ? *whole - 1 : floor_div(*bound, divisor);
    }
    case Kind::Min:
    case Kind::Max:
      if (variable.is(Kind::Min) != (end == End::High)) break;
      for (const Expr operand : variable->operands) {
        if (operand.is_size()) return operand;
      }
      break;
    default: break;
  }
  return numeric_bound(variable, end);
}

// Finds a size that bounds `e` over all iterations.
std::optional<Expr> size_bound(Expr e, End end) {
  Expr total = 0;
  for (const auto& [scale, variable] : by_variable(e)) {
    const bool rising = variable == 1 || is_nonnegative(scale);
    if (!rising && !is_nonnegative(-scale)) return std::nullopt;
    const auto bound =
        variable_bound(variable, rising == (end == End::High) ? End::High : End::Low);
    if (!bound) return std::nullopt;
    total += scale * *bound;
  }
  return total;
}

// Writes each symbol as its least value plus a surplus, so that s0 * s1 - s1 shows its sign.
bool is_nonnegative_from_least_sizes(Expr size) {
  if (size->has_division) return false;
  // Rebuilding a minimum or a maximum comes back here, and must not start over at every level.
  bool can_shift = false;
  for_each_part(size, [&](Expr part) {
    can_shift |=
        part.is(Kind::Symbol) && part->range.low != 0 && part->range.low != -Range::kUnbounded;
  });
  if (!can_shift) return size->range.low >= 0;
  const Expr shifted = substitute(size, [](Expr symbol) -> std::optional<Expr> {
    const Range range = symbol->range;
    if (range.low == -Range::kUnbounded) return std::nullopt;
    return Expr::symbol(static_cast<int>(symbol->number), {0, Range::kUnbounded}, 0) + range.low;
  });
  return shifted->range.low >= 0;
}

Expr extremum(Kind kind, Expr a, Expr b) {
  if (is_nonnegative(b - a)) return kind == Kind::Min ? a : b;
  if (is_nonnegative(a - b)) return kind == Kind::Min ? b : a;
  if (precedes(b, a)) std::swap(a, b);
  return interned::atom(kind, 0, {a, b});
}

}  // namespace

bool is_nonnegative(Expr e) {
  if (e->range.low >= 0) return true;
  if (e->range.high < 0 || !e->has_symbol) return false;
  thread_local Memo<bool> memo;
  return memo.get(e, e, [&] {
    if (e.is_size()) return e.is(Kind::Sum) && is_nonnegative_from_least_sizes(e);
    const auto least = size_bound(e, End::Low);
    return least && is_nonnegative(*least);
  });
}

Expr min(Expr a, Expr b) { return extremum(Kind::Min, a, b); }
Expr max(Expr a, Expr b) { return extremum(Kind::Max, a, b); }

std::optional<std::pair<Expr, Expr>> as_minimum(Expr e) {
  for (const auto& [coefficient, atom] : e.terms()) {
    if (atom.is_size() || !atom.is(coefficient > 0 ? Kind::Min : Kind::Max)) continue;
    const Expr rest = e - atom * coefficient;
    return std::pair(rest + atom->operands[0] * coefficient,
                     rest + atom->operands[1] * coefficient);
  }
  return std::nullopt;
}

}  // namespace fw
