// Floor division and remainder. Indices of views are built from these, and two accesses can fuse
// only if they simplify to the same expression.

#include <numeric>

#include "support/arithmetic.h"
#include "symbolic/intern.h"
#include "symbolic/magnitude.h"
#include "symbolic/memo.h"
#include "symbolic/polynomial.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

// e == quotient * divisor + rest.
struct Split {
  Expr quotient;
  Expr rest;
};

Split split(Expr e, Expr divisor) {
  Split parts;
  for (const auto& [scale, variable] : by_variable(e)) {
    if (const auto times = exact_div(scale, divisor)) {
      parts.quotient += *times * variable;
    } else if (divisor.is(Kind::Sum) && (divisor->terms.size() > 1 || divisor->number != 0)) {
      parts.rest += scale * variable;
    } else {
      for (const Term& term : scale.terms()) {
        const Expr part = term.monomial * term.coefficient * variable;
        const auto share = exact_div(part, divisor);
        (share ? parts.quotient : parts.rest) += share.value_or(part);
      }
      int64_t number = scale.constant_term();
      if (const auto step = divisor.constant(); step && variable == 1) {
        parts.quotient += floor_quotient(number, *step);
        number = floor_remainder(number, *step);
      } else if (step && number % *step == 0) {
        parts.quotient += variable * (number / *step);
        number = 0;
      }
      parts.rest += variable * number;
    }
  }
  return parts;
}

// e == high * unit + low with 0 <= low < unit, and divisor == unit * cofactor.
struct Digits {
  Expr unit, cofactor, high, low;
};

std::optional<Digits> find_digits(Expr e, Expr divisor) {
  for (const Strided& group : by_variable(e)) {
    Expr unit = is_nonnegative(group.scale) ? group.scale : -group.scale;
    if (!exact_div(divisor, unit)) unit = std::gcd(unit->divisor, divisor->divisor);
    const auto cofactor = exact_div(divisor, unit);
    if (unit == 1 || unit == divisor || !cofactor) continue;
    const auto [high, low] = split(e, unit);
    if (is_in_range(low, unit)) return Digits{unit, *cofactor, high, low};
  }
  return std::nullopt;
}

bool is_atom_over_size(Expr e, Kind kind) { return e.is(kind) && is_nonnegative(e->operands[1]); }

Expr simplest_quotient(Expr a, Expr b) {
  if (b == 1 || b == 0) return a * b;
  if (const auto whole = exact_div(a, b)) return *whole;
  if (!is_nonnegative(b)) return interned::atom(Kind::Div, 0, {a, b});
  if (is_in_range(a, b)) return 0;
  if (is_in_range(a + b, b)) return -1;
  const auto [quotient, rest] = split(a, b);
  if (quotient != 0) return quotient + floor_div(rest, b);
  // (x / c) / b = x / (c * b)
  if (is_atom_over_size(a, Kind::Div)) return floor_div(a->operands[0], a->operands[1] * b);
  // (x % (b * k)) / b = (x / b) % k
  if (is_atom_over_size(a, Kind::Mod)) {
    if (const auto k = exact_div(a->operands[1], b)) return mod(floor_div(a->operands[0], b), *k);
  }
  if (const auto digits = find_digits(a, b)) return floor_div(digits->high, digits->cofactor);
  const Expr result = interned::atom(Kind::Div, 0, {a, b});
  return result->range.low == result->range.high ? Expr(result->range.low) : result;
}

// Gives `scale * e`, with its coefficients reduced by a modulus that fits in 32 bits.
Expr scaled_modulo(Expr e, int64_t scale, int64_t modulus) {
  const auto scaled = [&](int64_t number) {
    return floor_remainder(number, modulus) * floor_remainder(scale, modulus) % modulus;
  };
  std::vector<Term> terms = e.terms();
  for (Term& term : terms) term.coefficient = scaled(term.coefficient);
  return interned::sum(scaled(e.constant_term()), std::move(terms));
}

// (y + c * (x % (b * k))) % b = (y + c * x) % b. This gives the new dividend, where `inner` is the
// term of `a` with c. A chain of reshapes would multiply c by c without end, so large coefficients
// are reduced modulo b, and the inner remainder stays if the dividend would still grow.
std::optional<Expr> without_inner_remainder(Expr a, const Term& inner, Expr b) {
  const auto [c, remainder] = inner;
  const Expr x = remainder->operands[0];
  const Expr y = a - remainder * c;
  const double grown = magnitude(y) + std::abs(static_cast<double>(c)) * magnitude(x);
  if (c == 1 || c == -1 || grown <= kNarrowMagnitude) return y + x * c;
  if (!b.constant() || b->number > INT32_MAX) return std::nullopt;
  const Expr reduced = y + scaled_modulo(x, c, b->number);
  if (typical_magnitude(reduced) > std::max(kNarrowMagnitude, typical_magnitude(a)))
    return std::nullopt;
  return reduced;
}

Expr simplest_remainder(Expr a, Expr b) {
  if (b == 0 || exact_div(a, b)) return 0;
  if (!is_nonnegative(b)) return interned::atom(Kind::Mod, 0, {a, b});
  if (is_in_range(a, b)) return a;
  if (is_in_range(a + b, b)) return a + b;
  if (const auto [quotient, rest] = split(a, b); quotient != 0) return mod(rest, b);
  for (const Term& term : a.terms()) {
    if (!is_atom_over_size(term.monomial, Kind::Mod) || !exact_div(term.monomial->operands[1], b))
      continue;
    if (const auto dividend = without_inner_remainder(a, term, b)) return mod(*dividend, b);
  }
  if (const auto digits = find_digits(a, b)) {
    return mod(digits->high, digits->cofactor) * digits->unit + digits->low;
  }
  return interned::atom(Kind::Mod, 0, {a, b});
}

}  // namespace

Expr floor_div(Expr a, Expr b) {
  if (a.constant() && b.constant()) return floor_quotient(a->number, b->number);
  thread_local Memo<Expr> memo;
  return memo.get(a, b, [&] { return simplest_quotient(a, b); });
}

Expr ceil_div(Expr a, Expr b) { return floor_div(a + b - 1, b); }

Expr mod(Expr a, Expr b) {
  if (a.constant() && b.constant()) return floor_remainder(a->number, b->number);
  thread_local Memo<Expr> memo;
  return memo.get(a, b, [&] { return simplest_remainder(a, b); });
}

Expr recombine(Expr sum) {
  if (!sum.is(Kind::Sum)) return sum;
  const auto groups = by_variable(sum);
  for (const Strided& low : groups) {
    if (!is_atom_over_size(low.variable, Kind::Mod)) continue;
    const Expr x = low.variable->operands[0];
    const Expr d = low.variable->operands[1];
    const Expr quotient = floor_div(x, d);
    for (const Strided& high : groups) {
      if (high.variable == low.variable || high.scale != low.scale * d) continue;
      std::optional<Expr> whole;
      if (high.variable == quotient) whole = x;
      // ((x / d) % k) * d + x % d = x % (d * k)
      if (is_atom_over_size(high.variable, Kind::Mod) && high.variable->operands[0] == quotient) {
        whole = mod(x, d * high.variable->operands[1]);
      }
      if (!whole) continue;
      Expr result = *whole * low.scale;
      for (const Strided& other : groups) {
        if (&other != &low && &other != &high) result += other.scale * other.variable;
      }
      return result;
    }
  }
  return sum;
}

}  // namespace fw
