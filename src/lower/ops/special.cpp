// Special functions that are formulas over the IR's own.

#include <cmath>
#include <numbers>

#include "lower/helpers/pointwise.h"

namespace fw {
namespace {

using X = const Operands&;

// Takes the coefficients from the constant term up.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  Value total = x.like(*std::rbegin(coefficients));
  for (auto next = std::rbegin(coefficients) + 1; next != std::rend(coefficients); ++next)
    total = fused_multiply_add(total, x, *next);
  return total;
}

// A recurrence takes the argument to where the asymptotic series holds.
Value digamma(Value x) {
  const int steps = x.dtype() == DType::F64 ? 10 : 6;
  const Value y = select(x < 0, 1 - x, x);
  const Value inverse = 1 / (y + steps);
  Value lower =
      inverse *
      fused_multiply_add(inverse,
                         polynomial(inverse * inverse, {1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240,
                                                        1.0 / 132, -691.0 / 32760, 1.0 / 12}),
                         0.5);
  for (int step = steps - 1; step > 0; --step) lower = lower + 1 / (y + step);
  const Value positive = log(y + steps) - lower - 1 / y;
  const Value turn = x - apply(OpKind::Round, x);
  const Value reflected = positive - std::numbers::pi / apply(OpKind::Tan, turn * std::numbers::pi);
  return select(x < 0, select(equal(turn, 0), std::nan(""), reflected), positive);
}

// Eager stops after as many steps and terms, in f64 too.
Value trigamma(Value x) {
  constexpr int kSteps = 6;
  const Value y = select(x < 0.5, 1 - x, x);
  const Value inverse = 1 / (y + kSteps);
  Value total = inverse * polynomial(inverse, {1, 1.0 / 2, 1.0 / 6, 0, -1.0 / 30, 0, 1.0 / 42});
  for (int step = kSteps - 1; step >= 0; --step) total = total + 1 / ((y + step) * (y + step));
  const Value sine = apply(OpKind::Sin, x * std::numbers::pi);
  return select(x < 0.5, std::numbers::pi * std::numbers::pi / (sine * sine) - total, total);
}

Value polygamma(X x) {
  const int64_t order = x.site.integer(0);
  decline_unless(order == 0 || order == 1, "only its first two orders are covered");
  return order == 0 ? digamma(x[1]) : trigamma(x[1]);
}

// erfinv(x) / x is smooth in w = -log(1 - x * x). The polynomials are Chebyshev fits.
Value inverse_erf(X x) {
  decline_unless(x.common() != DType::F64, "it is not covered in float64");
  const Value w = -log((1 - x[0]) * (1 + x[0]));
  const Value central = polynomial(
      w - 2.5, {1.50140936, 0.246640279, -0.00417739288, -0.00125272639, 0.000218349386,
                -4.97241969e-06, -3.46398527e-06, 4.68131348e-07, 2.33359672e-08, -8.93192597e-09});
  const Value tail =
      polynomial(sqrt(w) - 3, {2.83297698, 1.00167472, 0.00943645775, -0.00763104188, 0.00575673068,
                               -0.00364462548, 0.0013071795, 7.36690721e-05, -0.000166223993});
  return x[0] * select(w < 5, central, select(is_infinite(w), w, tail));
}

}  // namespace

void add_special_rules(Rules& rules) {
  rules.add("digamma", pointwise([](X x) { return digamma(x[0]); }));
  rules.add("polygamma", pointwise(polygamma));
  rules.add("erfinv", pointwise(inverse_erf));
}

}  // namespace fw
