// Activations and their backward forms. Each keeps the order of operations of eager's kernel.

#include <numbers>

#include "lower/helpers/pointwise.h"

namespace fw {
namespace {

using X = const Operands&;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluScale = sqrt2 * inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Value gelu_tanh(Value x) { return tanh(kGeluScale * fused_multiply_add(x * x * x, kGeluCubic, x)); }
Value gelu_erf(Value x) { return apply(OpKind::Erf, x * (1 / sqrt2)); }

Value gelu(X x) {
  return x[0] * 0.5 * (1 + (x.site.text(1) == "tanh" ? gelu_tanh(x[0]) : gelu_erf(x[0])));
}

Value gelu_backward(X x) {
  const Value input = x[1];
  if (x.site.text(2) != "tanh") {
    const Value density = exp(-0.5 * input * input) * (inv_sqrtpi / sqrt2);
    return x[0] * fused_multiply_add(input, density, 0.5 * (1 + gelu_erf(input)));
  }
  const Value t = gelu_tanh(input);
  const Value inner_slope = kGeluScale * fused_multiply_add(input * input, 3 * kGeluCubic, 1);
  const Value outer_slope = 0.5 * input * fused_multiply_add(-t, t, 1);
  return x[0] * fused_multiply_add(outer_slope, inner_slope, 0.5 * (1 + t));
}

Value silu_backward(X x) {
  const Value s = sigmoid(x[1]);
  return x[0] * s * fused_multiply_add(x[1], 1 - s, 1);
}

// Eager's CUDA kernels for these two compute in the tensor's own type.
Value sigmoid_backward(X x) {
  const DType step = x.site.on_cpu() ? math_type(x.common()) : x.common();
  return (x[0] * (1 - x[1]).rounded_to(step)).rounded_to(step) * x[1];
}

Value tanh_backward(X x) {
  if (x.site.on_cpu() || !is_half(x.common())) return x[0] * fused_multiply_add(-x[1], x[1], 1);
  return x[0] * (1 - (x[1] * x[1]).rounded_to(x.common())).rounded_to(x.common());
}

Value exponential_unit(Value x, Value negative_scale, Value scale, Value input_scale) {
  return select(x > 0, x * scale, apply(OpKind::Expm1, x * input_scale) * negative_scale);
}

Value elu_backward(X x) {
  const Value scale = x.unrounded(2);
  const Value negative_scale = x.unrounded(1) * scale;
  const Value input_scale = x.unrounded(3);
  const Value slope =
      x.site.flag(4) ? x[5] + negative_scale : negative_scale * exp(x[5] * input_scale);
  return select(x[5] <= 0, x[0] * input_scale * slope, x[0] * scale);
}

Value softplus(X x) {
  const Value scaled = x[0] * x.unrounded(1);
  return select(scaled > x.unrounded(2), x[0], log1p(exp(scaled)) / x.unrounded(1));
}

Value softplus_backward(X x) {
  const Value scaled = x[1] * x.unrounded(2);
  return select(scaled > x.unrounded(3), x[0], x[0] * exp(scaled) / (exp(scaled) + 1));
}

Value mish_backward(X x) {
  const Value t = tanh(log1p(exp(x[1])));
  return x[0] * (t + x[1] * sigmoid(x[1]) * (1 - t * t));
}

// Eager's CPU kernel compares a half with the number as it is, and its CUDA kernel rounds it.
Value threshold(X x, int arg) {
  return x.site.on_cpu() && is_half(x.common()) ? x.unrounded(arg) : x.fitted(arg);
}

Value relu6_of_shifted(Value x) { return minimum(maximum(x + 3, 0), 6); }
Value sixth(X x, Value value) { return x.site.on_cpu() ? value / 6 : value * (1.0 / 6); }

Value log_sigmoid(Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

void log_sigmoid_forward(const Site& site) {
  pointwise([](X x) { return log_sigmoid(x[0]); })(site);
  site.fill(site.output(1), [&](Body& body, const Position& at) {
    return exp(-abs(body.read(site.tensor(0), at)));
  });
}

Value log_sigmoid_backward(X x) {
  const Value z = exp(-abs(x[1]));
  return x[0] * select(x[1] < 0, 1 - z / (1 + z), z / (1 + z));
}

void glu(const Site& site) {
  const Tensor input = site.tensor(0);
  const int dim = site.dim(1, input.rank());
  const Expr half = site.result().layout.sizes[dim];
  site.compute([&](Body& body, const Position& at) {
    return body.read(input.narrowed(dim, 0, half), at) *
           sigmoid(body.read(input.narrowed(dim, half, half), at));
  });
}

void glu_backward(const Site& site) {
  const Tensor input = site.tensor(1);
  const int dim = site.dim(2, input.rank());
  const Expr half = site.tensor(0).sizes[dim];
  site.compute([&](Body& body, const Position& at) {
    Position inside = at;
    inside[dim] = mod(at[dim], half);
    const Value gate = sigmoid(body.read(input.narrowed(dim, half, half), inside));
    const Value gradient = body.read(site.tensor(0), inside) * gate;
    const Value through_gate =
        gradient * (1 - gate) * body.read(input.narrowed(dim, 0, half), inside);
    return select(body.is_nonnegative(floor_div(at[dim], half) - 1), through_gate, gradient);
  });
}

}  // namespace

void add_activation_rules(Rules& rules) {
  const auto add = [&](std::string_view names, const Formula& formula) {
    rules.add(names, pointwise(formula));
  };
  add("relu", [](X x) { return maximum(0, x[0]); });
  add("threshold", [](X x) { return select(x[0] <= threshold(x, 1), x.fitted(2), x[0]); });
  add("threshold_backward", [](X x) { return select(x[1] <= threshold(x, 2), 0, x[0]); });
  add("leaky_relu", [](X x) { return select(x[0] > 0, x[0], x[0] * x.unrounded(1)); });
  add("leaky_relu_backward", [](X x) { return select(x[1] > 0, x[0], x[0] * x.unrounded(2)); });
  add("_prelu_kernel", [](X x) { return select(x[0] > 0, x[0], x[0] * x[1]); });
  add("hardtanh_backward",
      [](X x) { return select((x[1] <= x.unrounded(2)) | (x[1] >= x.unrounded(3)), 0, x[0]); });
  add("hardshrink", [](X x) { return select(abs(x[0]) <= x[1], 0, x[0]); });
  add("softshrink", [](X x) {
    return select(abs(x[0]) <= x[1], x[0] * 0, x[0] - apply(OpKind::CopySign, x[1], x[0]));
  });
  add("hardshrink_backward softshrink_backward",
      [](X x) { return select(abs(x[1]) <= x[2], 0, x[0]); });
  add("sigmoid", [](X x) { return sigmoid(x[0]); });
  add("sigmoid_backward", sigmoid_backward);
  add("tanh_backward", tanh_backward);
  add("silu", [](X x) { return x[0] / (1 + exp(-x[0])); });
  add("silu_backward", silu_backward);
  add("gelu", gelu);
  add("gelu_backward", gelu_backward);
  add("elu", [](X x) {
    return exponential_unit(x[0], x.unrounded(1) * x.unrounded(2), x.unrounded(2), x.unrounded(3));
  });
  add("celu", [](X x) {
    return exponential_unit(x[0], x.unrounded(1), x[0].like(1), x[0].like(1 / x.site.real(1)));
  });
  add("elu_backward", elu_backward);
  add("softplus", softplus);
  add("softplus_backward", softplus_backward);
  add("mish", [](X x) { return x[0] * tanh(log1p(exp(x[0]))); });
  add("mish_backward", mish_backward);
  add("hardsigmoid", [](X x) { return sixth(x, relu6_of_shifted(x[0])); });
  add("hardsigmoid_backward", [](X x) { return select(abs(x[1]) < 3, x[0] * (1.0 / 6), 0); });
  add("hardswish", [](X x) { return sixth(x, x[0] * relu6_of_shifted(x[0])); });
  add("hardswish_backward",
      [](X x) { return select(x[1] <= -3, 0, select(x[1] < 3, x[0] * (x[1] / 3 + 0.5), x[0])); });
  add("log_sigmoid_backward", log_sigmoid_backward);
  rules.add("log_sigmoid_forward", log_sigmoid_forward);
  rules.add("glu", glu);
  rules.add("glu_backward", glu_backward);
  rules.add("_prelu_kernel_backward", [](const Site& site) {
    for (const int result : {0, 1}) {
      site.fill(site.output(result), [&](Body& body, const Position& at) {
        const Operands x(site, body, at, site.result(result).dtype);
        return result == 0 ? select(x[1] > 0, x[0], x[0] * x[2]) : select(x[1] > 0, 0, x[0] * x[1]);
      });
    }
  });
}

}  // namespace fw
