// Pointwise arithmetic, comparisons, logic and conversions.

#include "lower/helpers/pointwise.h"

namespace fw {
namespace {

using enum OpKind;
using X = const Operands&;

// Eager's CUDA kernels for + and - keep a number at full precision; its CPU kernels round it.
Value addend(X x, int arg) { return x.site.on_cpu() ? x[arg] : x.unrounded(arg); }
Value first_factor(X x) { return x.site.on_cpu() ? x[0] : x.unrounded(0); }

Value add_scaled(X x, int first, int second, bool subtract) {
  const Value a = addend(x, first);
  const Value b = addend(x, second);
  if (!x.site.has(2) || x.site.literal(2) == 1.0) return subtract ? a - b : a + b;
  const Value alpha = addend(x, 2);
  return fused_multiply_add(b, subtract ? -alpha : alpha, a);
}

Value true_divide(X x) {
  // Eager's CUDA kernel multiplies by the reciprocal of a number, which it takes in double.
  if (const auto number = x.site.literal(1); number && !x.site.on_cpu())
    return x[0] * (1 / *number);
  if (!x.site.on_cpu() && x.is_scalar(1)) return x[0] * (1 / x.unrounded(1));
  return first_factor(x) / x.unrounded(1);
}

// On the CPU eager raises for an integer division by zero.
Value integer_divisor(X x) {
  const Value divisor = x[1];
  if (x.site.on_cpu() && x.site.literal(1).value_or(0) == 0) {
    x.body.require(unequal(divisor, 0), "ZeroDivisionError");
  }
  return divisor;
}

Value signs_differ(Value remainder, Value divisor) {
  return unequal(remainder, 0) & unequal(remainder < 0, divisor < 0);
}

Value floor_divide(X x) {
  const Value a = x[0];
  if (!is_float(x.common())) {
    const Value b = integer_divisor(x);
    return a / b - signs_differ(apply(Rem, a, b), b).to(a.dtype());
  }
  // Flooring the rounded quotient would be off by one just below an integer.
  const Value b = x.unrounded(1);
  const Value rest = apply(Rem, a, b);
  Value whole = (a - rest) / b;
  whole = select(signs_differ(rest, b), whole - 1, whole);
  Value floor = apply(Floor, whole);
  floor = select(whole - floor > 0.5, floor + 1, floor);
  return select(equal(b, 0), a / b, select(equal(whole, 0), apply(CopySign, 0, a / b), floor));
}

Value divide(X x) {
  const std::string mode = x.site.text(2);
  if (mode == "floor") return floor_divide(x);
  if (mode != "trunc") return true_divide(x);
  if (!is_float(x.common())) return x[0] / integer_divisor(x);
  const bool rounds_first = !x.is_scalar(1);
  return apply(Trunc, rounds_first ? true_divide(x).rounded_to(x.common()) : true_divide(x));
}

Value truncated_remainder(X x) {
  return apply(Rem, x[0], is_float(x.common()) ? x[1] : integer_divisor(x));
}

Value floored_remainder(X x) {
  const Value rest = truncated_remainder(x);
  return select(signs_differ(rest, x[1]), rest + x[1], rest);
}

Value lerp(X x) {
  const Value start = x[0];
  const Value end = x[1];
  const Value weight = x.site.is_tensor(2) ? x[2] : x.unrounded(2);
  // Starting from the nearer end keeps both ends exact.
  const Value near_start = abs(weight) < 0.5;
  return fused_multiply_add(select(near_start, weight, weight - 1), end - start,
                            select(near_start, start, end));
}

Value add_product(X x, OpKind inner) {
  const Value scale = x.site.has(3) ? x.unrounded(3) : x[0].like(1);
  if (x.site.on_cpu()) {
    return inner == Mul ? fused_multiply_add(scale * x[1], x[2], x[0]) : x[0] + scale * x[1] / x[2];
  }
  if (inner == Mul && x.site.literal(3).value_or(1) == 1.0 && !x.site.is_tensor(3)) {
    return fused_multiply_add(x[1], x[2], x[0]);
  }
  return fused_multiply_add(scale, apply(inner, x[1], x[2]), x[0]);
}

// A number beyond an integer type must not wrap. It is no bound at all if every element satisfies
// it, and an error if none can.
Value integer_bound(X x, int arg, bool is_lower) {
  const DType type = x.common();
  const int64_t lowest = lowest_of(type).integer();
  const int64_t highest = highest_of(type).integer();
  const Value bound = x.raw(arg, DType::I64);
  const Value low = x.body.index(lowest);
  const Value high = x.body.index(highest);
  if (const auto number = x.site.literal(arg)) {
    // Older releases wrap a negative bound of an unsigned type.
    const bool is_idle = is_lower ? !is_unsigned(type) && *number < static_cast<double>(lowest)
                                  : *number > static_cast<double>(highest);
    if (is_idle) return (is_lower ? low : high).to(type);
    return x.fitted(arg);
  }
  x.body.require(is_lower ? bound <= high : bound >= low,
                 "clamp: a bound is outside the range of the data type");
  return (is_lower ? maximum(bound, low) : minimum(bound, high)).to(type);
}

Value bound(X x, int arg, bool is_lower) {
  const DType type = x.common();
  if (x.site.is_tensor(arg) || type == DType::Bool) return x[arg];
  if (is_float(type)) return x.site.on_cpu() ? x.fitted(arg) : x[arg];
  return size_of(type) < size_of(DType::I64) ? integer_bound(x, arg, is_lower) : x[arg];
}

Value clamp(X x) {
  Value result = x[0];
  if (x.site.has(1)) result = maximum(bound(x, 1, true), result);
  if (x.site.has(2)) result = minimum(bound(x, 2, false), result);
  return result;
}

void outer_product(const Site& site) {
  const DType type = site.result().dtype;
  site.compute([&](Body& body, const Position& at) {
    const auto get = [&](int arg, const Position& where) {
      return Operands(site, body, where, type)[arg];
    };
    const Value outer =
        ((get(4, {}) * get(1, {at[0]})).rounded_to(type) * get(2, {at[1]})).rounded_to(type);
    // A beta of 0 ignores the addend, NaNs and all.
    return site.real(3) == 0 ? outer : (get(3, {}) * get(0, at)).rounded_to(type) + outer;
  });
}

void cross_product(const Site& site) {
  const DType type = site.result().dtype;
  const int dim = site.dim(2, site.result().layout.rank());
  site.compute([&](Body& body, const Position& at) {
    const auto term = [&](int first, int second) {
      const Value a = body.read(site.tensor(0), with(at, dim, mod(at[dim] + first, 3)));
      return (a * body.read(site.tensor(1), with(at, dim, mod(at[dim] + second, 3))))
          .rounded_to(type);
    };
    return term(1, 2) - term(2, 1);
  });
}

void add_logic_rules(Rules& rules) {
  rules.add("eq", predicate(2, [](X x) { return equal(x[0], x[1]); }));
  rules.add("ne", predicate(2, [](X x) { return unequal(x[0], x[1]); }));
  rules.add("lt", predicate(2, [](X x) { return x[0] < x[1]; }));
  rules.add("le", predicate(2, [](X x) { return x[0] <= x[1]; }));
  rules.add("gt", predicate(2, [](X x) { return x[0] > x[1]; }));
  rules.add("ge", predicate(2, [](X x) { return x[0] >= x[1]; }));
  rules.add("isnan", predicate(1, [](X x) { return is_nan(x[0]); }));
  rules.add("isinf", predicate(1, [](X x) { return is_infinite(x[0]); }));
  rules.add("isposinf", predicate(1, [](X x) { return is_infinite(x[0]) & (x[0] > 0); }));
  rules.add("isneginf", predicate(1, [](X x) { return is_infinite(x[0]) & (x[0] < 0); }));
  rules.add("signbit", predicate(1, [](X x) {
              return (is_float(x.common()) ? apply(CopySign, 1, x[0]) : x[0]) < 0;
            }));
  rules.add("logical_not", pointwise([](X x) { return ~x.raw(0, DType::Bool); }));
  rules.add("bitwise_not", pointwise([](X x) { return ~x[0]; }));
  for (const OpKind kind : {And, Or, Xor}) {
    rules.add(cat("bitwise_", info(kind).name, " __", info(kind).name, "__"),
              pointwise([=](X x) { return apply(kind, x[0], x[1]); }));
    rules.add(cat("logical_", info(kind).name), pointwise([=](X x) {
                return apply(kind, x.raw(0, DType::Bool), x.raw(1, DType::Bool));
              }));
  }
  rules.add("bitwise_left_shift __lshift__",
            pointwise([](X x) { return apply(ShiftLeft, x[0], x[1]); }));
  rules.add("bitwise_right_shift __rshift__",
            pointwise([](X x) { return apply(ShiftRight, x[0], x[1]); }));
  rules.add("where.self", pointwise([](X x) {
              return select(x.raw(0, DType::Bool), x.raw(1, x.common()), x.raw(2, x.common()));
            }));
  rules.add("masked_fill", pointwise([](X x) {
              x.site.require_fitting(2, x.common());
              return select(x.raw(1, DType::Bool), x.raw(2, x.common()), x.raw(0, x.common()));
            }));
}

}  // namespace

void add_arithmetic_rules(Rules& rules) {
  add_logic_rules(rules);
  rules.add("add", pointwise([](X x) { return add_scaled(x, 0, 1, false); }));
  rules.add("sub", pointwise([](X x) { return add_scaled(x, 0, 1, true); }));
  rules.add("rsub", pointwise([](X x) { return add_scaled(x, 1, 0, true); }));
  rules.add("mul", pointwise([](X x) { return first_factor(x) * x.unrounded(1); }));
  rules.add("div true_divide", pointwise(divide));
  rules.add("floor_divide", pointwise(floor_divide));
  rules.add("fmod", pointwise(truncated_remainder));
  rules.add("remainder", pointwise(floored_remainder));
  rules.add("lerp", pointwise(lerp));
  rules.add("addcmul", pointwise([](X x) { return add_product(x, Mul); }));
  rules.add("addcdiv", pointwise([](X x) { return add_product(x, Div); }));
  rules.add("prims.fma", pointwise([](X x) {
              return fused_multiply_add(x.unrounded(0), x.unrounded(1), x.unrounded(2));
            }));
  rules.add("maximum", pointwise([](X x) { return maximum(x[0], x[1]); }));
  rules.add("clamp_min", pointwise([](X x) { return maximum(bound(x, 1, true), x[0]); }));
  rules.add("minimum", pointwise([](X x) { return minimum(x[0], x[1]); }));
  rules.add("clamp_max", pointwise([](X x) { return minimum(bound(x, 1, false), x[0]); }));
  rules.add("fmax",
            pointwise([](X x) { return select((x[0] > x[1]) | is_nan(x[1]), x[0], x[1]); }));
  rules.add("fmin",
            pointwise([](X x) { return select((x[0] < x[1]) | is_nan(x[1]), x[0], x[1]); }));
  rules.add("clamp hardtanh", pointwise(clamp));
  rules.add("clone lift_fresh_copy _to_copy prims.convert_element_type", pointwise([](X x) {
              x.site.require_unpinned();
              return x.raw(0, x.common());
            }));
  rules.add("copy", [](const Site& site) {
    site.inherit_storage();
    pointwise([](X x) { return x.raw(1, x.common()); })(site);
  });
  rules.add("addr", outer_product);
  rules.add("linalg_cross", cross_product);
}

}  // namespace fw
