// Random numbers. Each operator has a seed of its own from PyTorch's generator, and an element's
// bits depend only on that seed and its position, so fusion and recomputation cannot change them.

#include <cmath>
#include <numbers>

#include "lower/pointwise.h"

namespace fw {
namespace {

// 16 bits halve the generator's cost, and miss a probability above this by under 0.1% of it.
constexpr double kRarestFor16Bits = 0.01;

void decline_generators(const Site& site) {
  for (const AtenArgument& argument : site.node().arguments) {
    const bool is_object = argument.value != kNone &&
                           !site.lowering().traced(argument.value).size &&
                           site.lowering().traced(argument.value).dtype == DType::Object;
    decline_unless(!is_object && argument.literal.text.find("Generator") == std::string::npos,
                   "it has a generator of its own");
  }
}

// One stream of random numbers, laid over a tensor.
class Stream {
 public:
  Stream(const Site& site, Layout layout) : layout_(std::move(layout)) {
    decline_generators(site);
    seed_ = site.lowering().fresh_seed(site.device());
  }

  Value bits(Body& body, const Position& at, int width) const {
    return body.random(seed_, layout_.offset_of(at), width);
  }
  // In [0, 1), with `digits` binary digits.
  Value uniform(Body& body, const Position& at, int digits = 24) const {
    const Value leading = apply(OpKind::ShiftRight, bits(body, at, 24), 24 - digits);
    return leading.to(DType::F32) * std::ldexp(1.0, -digits);
  }
  Value happens(Body& body, const Position& at, double probability) const {
    const int width = std::min(probability, 1 - probability) >= kRarestFor16Bits ? 16 : 24;
    return bits(body, at, width) < std::round(std::ldexp(probability, width));
  }

 private:
  Layout layout_;
  Tensor seed_;
};

void dropout(const Site& site) {
  const Tensor input = site.tensor(0);
  const bool is_training = !site.has(2) || site.flag(2);
  const double kept = is_training ? 1 - site.real(1) : 1;
  const Tensor output = site.output(0);
  const Tensor mask = site.output(1);
  const Stream stream(site, mask);
  site.fill(mask, [&](Body& body, const Position& at) { return stream.happens(body, at, kept); });
  site.fill(output, [&](Body& body, const Position& at) {
    const Value x = body.read(input, at);
    return x * body.load(mask, at).to(x.dtype()) * (kept == 0 ? 0 : 1 / kept);
  });
}

Rule sampled(
    const std::function<Value(const Site&, const Stream&, Body&, const Position&)>& sample) {
  return [sample](const Site& site) {
    decline_unless(site.result().dtype != DType::F64, "it needs more than 24 random bits");
    const Tensor output = site.output();
    const Stream stream(site, output);
    site.fill(output,
              [&](Body& body, const Position& at) { return sample(site, stream, body, at); });
  };
}

// More digits than the type holds could round up to 1.
Value uniform(const Site& site, const Stream& stream, Body& body, const Position& at) {
  const DType type = site.result().dtype;
  return stream.uniform(body, at, is_half(type) ? (type == DType::F16 ? 11 : 8) : 24);
}

// Box and Muller's transform.
Value normal(const Site& site, const Stream& stream, Body& body, const Position& at) {
  const Stream second(site, site.layout_for(0));
  const Value radius = sqrt(-2 * log(1 - stream.uniform(body, at)));
  return radius * apply(OpKind::Cos, second.uniform(body, at) * (2 * std::numbers::pi));
}

Value bernoulli(const Site& site, const Stream& stream, Body& body, const Position& at) {
  if (const auto probability = site.literal(1)) return stream.happens(body, at, *probability);
  return stream.uniform(body, at) < site.operand(body, site.is_tensor(1) ? 1 : 0, at, DType::F32);
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules.add("native_dropout", dropout);
  rules.add("native_dropout_backward",
            pointwise([](const Operands& x) { return x[0] * x[1] * x.unrounded(2); }));
  rules.add("rand.default rand_like.default", sampled(uniform));
  rules.add("randn.default randn_like.default", sampled(normal));
  rules.add("bernoulli.default bernoulli.p bernoulli.Tensor", sampled(bernoulli));
}

}  // namespace fw
