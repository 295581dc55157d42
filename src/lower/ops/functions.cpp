// Pointwise mathematical functions.

#include <cmath>
#include <numbers>

#include "lower/helpers/pointwise.h"

namespace fw {
namespace {

using enum OpKind;
using X = const Operands&;

Value power(X x) {
  const Value base = x[0];
  const auto exponent = x.site.literal(1);
  decline_unless(x.common() != DType::Bool, "powers of bools are not covered");
  if (exponent == 0.0) return base.like(1);
  if (exponent == 1.0) return base;
  if (exponent == 2.0) return base * base;
  // Eager's shortcuts multiply in the tensor's own type, except for f16 on the CPU.
  const bool stays_wide = x.site.on_cpu() && x.common() == DType::F16;
  const Value square = (base * base).rounded_to(stays_wide ? DType::F32 : x.common());
  if (exponent == 3.0) return square * base;
  if (is_float(x.common())) {
    if (exponent == 0.5) return sqrt(base);
    if (exponent == -0.5) return apply(Rsqrt, base);
    if (exponent == -1.0) return 1 / base;
    if (exponent == -2.0) return 1 / square;
  }
  return apply(Pow, base, x.fitted(1));
}

Value nan_to_num(X x) {
  if (!is_float(x.common())) return x[0];
  const auto given = [&](int arg, double otherwise) {
    return x.site.has(arg) ? x[arg] : x[0].like(otherwise);
  };
  const double largest = largest_finite(x.common());
  const Value finite = select(equal(x[0], HUGE_VAL), given(2, largest),
                              select(equal(x[0], -HUGE_VAL), given(3, -largest), x[0]));
  return select(is_nan(x[0]), given(1, 0), finite);
}

Value log_add_exp(X x) {
  const Value high = maximum(x[0], x[1]);
  return select(is_infinite(x[0]) & equal(x[0], x[1]), x[0], high + log1p(exp(-abs(x[0] - x[1]))));
}

Value log_add_exp2(X x) {
  const Value rest = log1p(apply(Exp2, -abs(x[0] - x[1]))) * std::numbers::log2e;
  return select(is_infinite(x[0]) & equal(x[0], x[1]), x[0], maximum(x[0], x[1]) + rest);
}

// Scales by the longer side, so that no square overflows or vanishes.
Value hypotenuse(X x) {
  const Value longer = maximum(abs(x[0]), abs(x[1]));
  const Value ratio = minimum(abs(x[0]), abs(x[1])) / longer;
  const Value length =
      select(equal(longer, 0), 0, longer * sqrt(fused_multiply_add(ratio, ratio, 1)));
  return select(is_infinite(x[0]) | is_infinite(x[1]), HUGE_VAL, length);
}

bool is_clamped(X x, int arg) { return x.site.has(arg) && x.site.real(arg) >= 0; }

Value logit(X x) {
  Value p = x[0];
  if (is_clamped(x, 1)) {
    const Value low = x.unrounded(1);
    p = select(p < low, low, select(p > 1 - low, 1 - low, p));
  }
  // Eager's CPU kernel computes in the tensor's own type.
  const DType step = x.site.on_cpu() ? x.common() : math_type(x.common());
  return log((p.rounded_to(step) / (1 - p).rounded_to(step)).rounded_to(step));
}

Value logit_backward(X x) {
  const Value slope = x[0] / (x[1] * (1 - x[1]));
  if (!is_clamped(x, 2)) return select((x[1] < 0) | (x[1] > 1), std::nan(""), slope);
  return select((x[1] < x.unrounded(2)) | (x[1] > 1 - x.unrounded(2)), 0, slope);
}

Value sinc(X x) {
  const Value angle = x[0] * std::numbers::pi;
  return select(equal(x[0], 0), 1, apply(Sin, angle) / angle);
}

Value entropy(X x) {
  return select(x[0] < 0, -HUGE_VAL, select(equal(x[0], 0), 0, -x[0] * log(x[0])));
}

Value round_to_decimals(X x) {
  decline_unless(x.common() == DType::F32 || x.common() == DType::F64,
                 "it rounds in a narrow type");
  const double decimals = x.site.real(1);
  const double scale = std::pow(10, std::abs(decimals));
  return decimals < 0 ? apply(Round, x[0] / scale) * scale : apply(Round, x[0] * scale) / scale;
}

}  // namespace

void add_function_rules(Rules& rules) {
  for (auto kind = static_cast<int>(Sqrt); kind <= static_cast<int>(Lgamma); ++kind) {
    const auto function = static_cast<OpKind>(kind);
    rules.add(info(function).name, pointwise([=](X x) { return apply(function, x[0]); }));
  }
  for (const OpKind kind : {Floor, Ceil, Trunc, Round}) {
    rules.add(cat(info(kind).name, ".default"),
              pointwise([=](X x) { return is_float(x.common()) ? apply(kind, x[0]) : x[0]; }));
  }
  rules.add("neg", pointwise([](X x) { return -x[0]; }));
  rules.add("abs", predicate(1, [](X x) { return x.common() == DType::Bool ? x[0] : abs(x[0]); }));
  rules.add("sign sgn", pointwise([](X x) { return sign(x[0]); }));
  rules.add("frac", pointwise([](X x) { return x[0] - apply(Trunc, x[0]); }));
  rules.add("reciprocal", pointwise([](X x) { return 1 / x[0]; }));
  rules.add("deg2rad", pointwise([](X x) { return x[0] * (std::numbers::pi / 180); }));
  rules.add("rad2deg", pointwise([](X x) { return x[0] * (180 / std::numbers::pi); }));
  rules.add("nan_to_num", pointwise(nan_to_num));
  rules.add("pow", pointwise(power));
  rules.add("atan2", pointwise([](X x) { return apply(Atan2, x[0], x[1]); }));
  rules.add("copysign", pointwise([](X x) { return apply(CopySign, x[0], x[1]); }));
  rules.add("logaddexp", pointwise(log_add_exp));
  rules.add("xlogy", pointwise([](X x) {
              return select(equal(x[0], 0) & ~is_nan(x[1]), 0, x[0] * log(x[1]));
            }));

  rules.add("special_xlog1py", pointwise([](X x) {
              return select(equal(x[0], 0) & ~is_nan(x[1]), 0, x[0] * log1p(x[1]));
            }));
  rules.add("logaddexp2", pointwise(log_add_exp2));
  rules.add("hypot", pointwise(hypotenuse));
  rules.add("logit", pointwise(logit));
  rules.add("logit_backward", pointwise(logit_backward));
  rules.add("sinc", pointwise(sinc));
  rules.add("special_entr", pointwise(entropy));
  rules.add("round.decimals", pointwise(round_to_decimals));
  rules.add("heaviside", pointwise([](X x) {
              return select(equal(x[0], 0), x[1], (x[0] > 0).to(x[1].dtype()));
            }));
}

}  // namespace fw
