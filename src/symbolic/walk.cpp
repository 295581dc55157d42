// Everything that walks an expression: substitution, evaluation and printing.

#include "support/arithmetic.h"
#include "support/error.h"
#include "symbolic/expr.h"
#include "symbolic/intern.h"
#include "symbolic/polynomial.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

Expr with_new_parts(Expr variable, const Replace& replace) {
  if (variable.is(Kind::Symbol)) return variable;
  const Expr extent = substitute(variable->operands.back(), replace);
  const int id = static_cast<int>(variable->number);
  if (variable.is(Kind::Axis)) return Expr::axis(id, extent);
  if (variable.is(Kind::Indirect)) return Expr::indirect(id, extent);
  return Expr::within(substitute(variable->operands[0], replace), extent);
}

Expr substitute_in_sum(Expr sum, const Replace& replace) {
  std::vector<Term> parts = sum->terms;
  for (Term& part : parts) part.monomial = substitute(part.monomial, replace);
  const auto divides = [](const Term& part) { return part.monomial->has_division; };
  if (std::ranges::count_if(parts, divides) > 1) {
    Expr result = sum->number;
    for (const auto& [scale, part] : parts) result += part * scale;
    return result;
  }
  // No quotient and remainder can recombine, so the partial sums need not be interned.
  int64_t constant = sum->number;
  std::vector<Term> terms;
  for (const auto& [scale, part] : parts) {
    constant = checked_sum(constant, checked_product(scale, part.constant_term()));
    for (const Term& term : part.terms())
      terms.push_back({checked_product(scale, term.coefficient), term.monomial});
  }
  return interned::sum(constant, std::move(terms));
}

std::string factor_text(Expr e) {
  const bool binds_tightly =
      !e.is(Kind::Sum) && !e.is(Kind::Product) && !e.is(Kind::Div) && !e.is(Kind::Mod);
  return binds_tightly ? to_text(e) : cat("(", e, ")");
}

std::string sum_text(Expr e) {
  std::string out;
  const auto add = [&](int64_t coefficient, const std::string& monomial) {
    const std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (!out.empty()) out += coefficient < 0 ? " - " : " + ";
    if (out.empty() && coefficient < 0) out += "-";
    if (monomial.empty()) {
      out += digits;
    } else {
      out += digits == "1" ? monomial : cat(digits, "*", monomial);
    }
  };
  for (const Term& term : e->terms) {
    add(term.coefficient, join(term.monomial.factors(), "*", factor_text));
  }
  if (e->number != 0) add(e->number, "");
  return out;
}

}  // namespace

Expr substitute(Expr e, const Replace& replace) {
  const auto operand = [&](int i) { return substitute(e->operands[i], replace); };
  switch (e->kind) {
    case Kind::Constant: return e;
    case Kind::Symbol:
    case Kind::Axis:
    case Kind::Indirect:
    case Kind::Within: {
      const auto replacement = replace(e);
      return replacement ? *replacement : with_new_parts(e, replace);
    }
    case Kind::Div: return floor_div(operand(0), operand(1));
    case Kind::Mod: return mod(operand(0), operand(1));
    case Kind::Min: return min(operand(0), operand(1));
    case Kind::Max: return max(operand(0), operand(1));
    case Kind::Product: {
      Expr result = 1;
      for (const Expr factor : e->operands) result *= substitute(factor, replace);
      return result;
    }
    case Kind::Sum: break;
  }
  return substitute_in_sum(e, replace);
}

Expr substitute_axes(Expr e, std::span<const Expr> values) {
  if (e->axes == 0) return e;
  return substitute(e, [&](Expr variable) {
    return variable.is(Kind::Axis) ? std::optional(values[variable->number]) : std::nullopt;
  });
}

Expr without_assumptions(Expr e) {
  if (!e->has_within) return e;
  return substitute(e, [](Expr variable) {
    return variable.is(Kind::Within) ? without_assumptions(variable->operands[0]) : variable;
  });
}

void for_each_part(Expr e, const std::function<void(Expr)>& visit) {
  visit(e);
  if (e.is(Kind::Axis) || e.is(Kind::Indirect)) return;
  if (e.is(Kind::Within)) return for_each_part(e->operands[0], visit);
  for (const Expr operand : e->operands) for_each_part(operand, visit);
  for (const Term& term : e->terms) for_each_part(term.monomial, visit);
}

std::optional<Expr> stride_along(Expr e, int axis) {
  Expr stride = 0;
  if (!has_axis(e->axes, axis)) return stride;
  for (const Term& term : e.terms()) {
    if (!has_axis(term.monomial->axes, axis)) continue;
    Expr scale = term.coefficient;
    int appearances = 0;
    for (const Expr factor : term.monomial.factors()) {
      if (factor.is_size()) {
        scale *= factor;
      } else if (!factor.is(Kind::Axis) || ++appearances > 1) {
        return std::nullopt;
      }
    }
    stride += scale;
  }
  return stride;
}

int64_t evaluate(Expr e, const Bindings& bindings) {
  const auto operand = [&](int i) { return evaluate(e->operands[i], bindings); };
  switch (e->kind) {
    case Kind::Constant: return e->number;
    case Kind::Symbol: return bindings.symbols[e->number];
    case Kind::Axis: return bindings.axes[e->number];
    case Kind::Indirect: return bindings.indirects[e->number];
    case Kind::Within: return operand(0);
    case Kind::Div: return floor_quotient(operand(0), operand(1));
    case Kind::Mod: return floor_remainder(operand(0), operand(1));
    case Kind::Min: return std::min(operand(0), operand(1));
    case Kind::Max: return std::max(operand(0), operand(1));
    case Kind::Product: {
      int64_t result = 1;
      for (const Expr factor : e->operands) result *= evaluate(factor, bindings);
      return result;
    }
    case Kind::Sum: break;
  }
  int64_t result = e->number;
  for (const Term& term : e->terms) result += term.coefficient * evaluate(term.monomial, bindings);
  return result;
}

std::string to_text(Expr e) {
  const auto& parts = e->operands;
  switch (e->kind) {
    case Kind::Constant: return cat(e->number);
    case Kind::Symbol: return cat("s", e->number);
    case Kind::Axis: return cat("i", e->number);
    case Kind::Indirect: return cat("%", e->number);
    case Kind::Within: return cat("within(", parts[0], ", ", parts[1], ")");
    case Kind::Div: return cat(factor_text(parts[0]), " / ", factor_text(parts[1]));
    case Kind::Mod: return cat(factor_text(parts[0]), " mod ", factor_text(parts[1]));
    case Kind::Min: return cat("min(", parts[0], ", ", parts[1], ")");
    case Kind::Max: return cat("max(", parts[0], ", ", parts[1], ")");
    case Kind::Product: return join(parts, "*", factor_text);
    case Kind::Sum: break;
  }
  return sum_text(e);
}

}  // namespace fw
