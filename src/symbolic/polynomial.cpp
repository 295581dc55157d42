#include "symbolic/polynomial.h"

#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"
#include "symbolic/intern.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

// Adds without calling recombine(), which itself needs this.
Expr plain_sum(Expr a, Expr b) {
  std::vector<Term> terms = a.terms();
  extend(terms, b.terms());
  return interned::sum(checked_sum(a.constant_term(), b.constant_term()), std::move(terms));
}

Expr times_monomial(Expr a, Expr b) {
  std::vector<Expr> factors(a.factors().begin(), a.factors().end());
  factors.insert(factors.end(), b.factors().begin(), b.factors().end());
  return interned::monomial(std::move(factors));
}

// Uses graded lexicographic order, which multiplication preserves, so long division ends.
Term leading_term(Expr e) {
  const auto terms = e.terms();
  return *std::max_element(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
    const auto left = a.monomial.factors();
    const auto right = b.monomial.factors();
    if (left.size() != right.size()) return left.size() < right.size();
    return std::lexicographical_compare(right.begin(), right.end(), left.begin(), left.end(),
                                        precedes);
  });
}

}  // namespace

Expr::Expr() : Expr(interned::constant(0)) {}
Expr::Expr(int64_t constant) : Expr(interned::constant(constant)) {}

Expr Expr::symbol(int id, Range range, int64_t hint) { return interned::symbol(id, range, hint); }

Expr Expr::axis(int id, Expr extent) {
  ensure(id < kMaxAxes, "a loop has too many axes");
  return extent == 1 ? Expr(0) : interned::atom(Kind::Axis, id, {extent});
}

Expr Expr::indirect(int value, Expr extent) {
  return interned::atom(Kind::Indirect, value, {extent});
}

Expr Expr::within(Expr operand, Expr extent) {
  if (extent == 1) return 0;
  if (is_in_range(operand, extent)) return operand;
  // A window of a window needs only the outer bounds. Repeated concatenations would else nest them.
  for (const auto& [coefficient, inner] : operand.terms()) {
    if (!inner.is(Kind::Within) || coefficient != 1 || !(operand - inner).is_size()) continue;
    return within(operand - inner + inner->operands[0], extent);
  }
  return interned::atom(Kind::Within, 0, {operand, extent});
}

std::vector<Term> Expr::terms() const {
  if (is(Kind::Sum) || is(Kind::Constant)) return node_->terms;
  return {Term{1, *this}};
}

int64_t Expr::constant_term() const {
  return is(Kind::Sum) || is(Kind::Constant) ? node_->number : 0;
}

std::span<const Expr> Expr::factors() const {
  if (is(Kind::Product)) return node_->operands;
  return {this, 1};
}

Expr operator+(Expr a, Expr b) {
  if (a.is(Kind::Constant) && b.is(Kind::Constant)) return checked_sum(a->number, b->number);
  if (a.constant() == 0) return b;
  if (b.constant() == 0) return a;
  const Expr sum = plain_sum(a, b);
  return a->has_division && b->has_division ? recombine(sum) : sum;
}

Expr operator-(Expr a) { return a * -1; }
Expr operator-(Expr a, Expr b) { return a == b ? Expr(0) : a + -b; }

Expr operator*(Expr a, Expr b) {
  const int64_t a_constant = a.constant_term();
  const int64_t b_constant = b.constant_term();
  const int64_t constant = checked_product(a_constant, b_constant);
  if (a.is(Kind::Constant) && b.is(Kind::Constant)) return constant;
  if (a.constant() == 1) return b;
  if (b.constant() == 1) return a;
  const auto right_terms = b.terms();
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    terms.push_back({checked_product(left.coefficient, b_constant), left.monomial});
    for (const Term& right : right_terms) {
      terms.push_back({checked_product(left.coefficient, right.coefficient),
                       times_monomial(left.monomial, right.monomial)});
    }
  }
  for (const Term& right : right_terms) {
    terms.push_back({checked_product(right.coefficient, a_constant), right.monomial});
  }
  return interned::sum(constant, std::move(terms));
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr factor : factors) result *= factor;
  return result;
}

std::optional<Expr> divide_monomials(Expr a, Expr b) {
  std::vector<Expr> rest(a.factors().begin(), a.factors().end());
  for (const Expr factor : b.factors()) {
    const auto found = std::find(rest.begin(), rest.end(), factor);
    if (found == rest.end()) return std::nullopt;
    rest.erase(found);
  }
  return rest.empty() ? Expr(1) : interned::monomial(std::move(rest));
}

std::optional<Expr> exact_div(Expr a, Expr b) {
  if (const auto divisor = b.constant()) {
    if (*divisor == 0 || a.constant_term() % *divisor != 0) return std::nullopt;
    std::vector<Term> terms = a.terms();
    for (Term& term : terms) {
      if (term.coefficient % *divisor != 0) return std::nullopt;
      term.coefficient /= *divisor;
    }
    return interned::sum(a.constant_term() / *divisor, std::move(terms));
  }
  const Term divisor = leading_term(b);
  Expr quotient = 0;
  while (a != 0) {
    if (a.is(Kind::Constant)) return std::nullopt;
    const Term top = leading_term(a);
    const auto monomial = divide_monomials(top.monomial, divisor.monomial);
    if (!monomial || top.coefficient % divisor.coefficient != 0) return std::nullopt;
    const Expr step = *monomial * (top.coefficient / divisor.coefficient);
    quotient += step;
    a = plain_sum(a, -step * b);
  }
  return quotient;
}

std::vector<Strided> by_variable(Expr e) {
  std::vector<Strided> groups;
  const auto add = [&](Expr scale, Expr variable) {
    for (Strided& group : groups) {
      if (group.variable != variable) continue;
      group.scale = plain_sum(group.scale, scale);
      return;
    }
    groups.push_back({scale, variable});
  };
  for (const Term& term : e.terms()) {
    Expr scale = term.coefficient;
    Expr variable = 1;
    for (const Expr factor : term.monomial.factors())
      (factor.is_size() ? scale : variable) *= factor;
    add(scale, variable);
  }
  if (e.constant_term() != 0) add(e.constant_term(), 1);
  return groups;
}

}  // namespace fw
