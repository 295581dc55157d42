// Random numbers. Each operator has a seed of its own from PyTorch's generator, and an element's
// bits depend only on that seed and its position, so fusion and recomputation cannot change them.

#include <cmath>
#include <numbers>

#include "lower/helpers/pointwise.h"
#include "lower/helpers/reduction.h"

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
  // A replay has to lay the stream out as the forward did, whichever layout it is given.
  Stream(const Site& site, int result)
      : Stream(site, site.node().is_replayed ? Layout::dense(site.result(result).layout.sizes,
                                                             site.result(result).layout.order())
                                             : site.layout_for(result)) {}
  Stream(const Site& site, Layout layout) : layout_(std::move(layout)) {
    decline_unless(!site.lowering().settings().draws_as_eager, "the option eager_random is set");
    decline_generators(site);
    site.require_unpinned();
    seed_ = site.lowering().fresh_seed(site.device(), site.node().is_replayed);
  }

  Value bits(Body& body, const Position& at, int width) const {
    return body.random(seed_, layout_.offset_of(at), width);
  }
  // Gives a number in [0, 1), with `digits` binary digits.
  Value uniform(Body& body, const Position& at, int digits = 24) const {
    const Value leading = apply(OpKind::ShiftRight, bits(body, at, 24), 24 - digits);
    return leading.to(DType::F32) * std::ldexp(1.0, -digits);
  }
  // Two neighbours share one Box-Muller transform, and take its cosine and its sine.
  Value normal_in_pairs(Body& body, const Position& at) const {
    const Expr element = layout_.offset_of(at);
    const auto uniform = [&](int which) {
      return body.random(seed_, 2 * floor_div(element, 2) + which, 24).to(DType::F32) * 0x1p-24;
    };
    const Value radius = sqrt(-2 * log(1 - uniform(0)));
    // The Taylor series converge quickly for half the angle.
    const Value half = (uniform(1) - 0.5) * std::numbers::pi;
    const auto series = [&, square = half * half](int lowest) {
      Value total = half.like(1 / std::tgamma(lowest + 11));
      for (int power = lowest + 8; power >= lowest; power -= 2)
        total = fused_multiply_add(-total, square, 1 / std::tgamma(power + 1));
      return total;
    };
    const Value sine = half * series(1);
    return radius * select(body.is_nonnegative(-mod(element, 2)),
                           fused_multiply_add(-2 * sine, sine, 1), 2 * sine * series(0));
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
  const Stream stream(site, 1);
  site.fill(mask, [&](Body& body, const Position& at) { return stream.happens(body, at, kept); });
  site.fill(output, [&](Body& body, const Position& at) {
    const Value x = body.read(input, at);
    return x * body.load(mask, at).to(x.dtype()) * (kept == 0 ? 0 : 1 / kept);
  });
}

// Draws for one position of a site's result. Each call draws anew.
class Draw {
 public:
  Draw(const Site& site, Body& body, const Position& at) : site(site), body(body), at_(at) {}

  [[nodiscard]] DType type() const {
    return site.result().dtype == DType::F64 ? DType::F64 : DType::F32;
  }
  [[nodiscard]] Value operand(int arg) const { return site.operand(body, arg, at_, type()); }
  [[nodiscard]] Value happens(double probability) const {
    return Stream(site, 0).happens(body, at_, probability);
  }

  // Gives an integer in [0, 2^48).
  [[nodiscard]] Value wide_bits() const {
    const Value high = Stream(site, 0).bits(body, at_, 24).to(DType::I64);
    return apply(OpKind::ShiftLeft, high, 24) | Stream(site, 0).bits(body, at_, 24).to(DType::I64);
  }

  // Gives a number in [0, 1).
  [[nodiscard]] Value uniform(int digits = 24) const {
    if (type() == DType::F64) return wide_bits().to(DType::F64) * 0x1p-48;
    return Stream(site, 0).uniform(body, at_, digits);
  }

  // More digits than the result holds could round up to 1.
  [[nodiscard]] Value uniform_in_result() const {
    const DType result = site.result().dtype;
    return uniform(is_half(result) ? (result == DType::F16 ? 11 : 8) : 24);
  }

  // Uses the Box-Muller transform.
  [[nodiscard]] Value normal() const {
    if (type() == DType::F32 && !site.on_cpu()) return Stream(site, 0).normal_in_pairs(body, at_);
    const Value radius = sqrt(-2 * log(1 - uniform()));
    return radius * apply(OpKind::Cos, uniform() * (2 * std::numbers::pi));
  }

  const Site& site;
  Body& body;

 private:
  const Position& at_;
};

using D = const Draw&;

Rule sampled(const std::function<Value(D)>& sample) {
  return [sample](const Site& site) {
    site.compute([&](Body& body, const Position& at) { return sample(Draw(site, body, at)); });
  };
}

Value bernoulli(D draw) {
  if (const auto probability = draw.site.literal(1)) {
    decline_unless(*probability >= 0 && *probability <= 1, "its probability is not in [0, 1]");
    return draw.happens(*probability);
  }
  const Value probability = draw.operand(draw.site.name() == "aten.bernoulli.default" ? 0 : 1);
  draw.body.require((probability >= 0) & (probability <= 1),
                    "bernoulli: a probability is not in [0, 1]");
  return draw.uniform() < probability;
}

Value uniform_between(D draw) {
  const DType type = draw.site.result().dtype;
  const Value low = draw.operand(1).rounded_to(type);
  const Value high = draw.operand(2).rounded_to(type);
  const Value value = fused_multiply_add(draw.uniform(), high - low, low).rounded_to(type);
  return select(value < high, value, low);
}

// The deviation follows the mean.
Rule normal_around(int mean) {
  return sampled([mean](D draw) {
    const Value deviation = draw.operand(mean + 1);
    draw.body.require(deviation >= 0, "normal expects all elements of std >= 0.0");
    return fused_multiply_add(draw.normal(), deviation, draw.operand(mean));
  });
}

// `low` is an argument's index, or kNone for 0.
Rule integer_between(int low, int high) {
  return sampled([=](D draw) {
    const Expr start = low == kNone ? 0 : draw.site.size(low);
    const Expr end = draw.site.size(high);
    // So the remainder of 48 bits is uniform to one part in 65,536.
    constexpr int64_t kWidestRange = int64_t{1} << 32;
    decline_unless(start->range.is_bounded() && end->range.is_bounded() && is_less(start, end) &&
                       (end - start)->range.high <= kWidestRange,
                   "its range may be empty or above 2^32");
    return apply(OpKind::Rem, draw.wide_bits(), draw.body.index(end - start)) +
           draw.body.index(start);
  });
}

// The result is never 0, so that dividing by it, as samplers do, is safe.
Value waiting_time(Value uniform) {
  return maximum(-log(1 - uniform), uniform.dtype() == DType::F64 ? 0x1p-49 : 0x1p-24);
}

Value exponential(D draw) { return waiting_time(draw.uniform()) * (1 / draw.operand(1)); }

// Each category waits for a time that its weight divides, and the first to finish is the sample.
void multinomial(const Site& site) {
  const Tensor weights = site.tensor(0);
  decline_unless(site.size(1) == 1, "it draws several samples");
  decline_unless(is_float(weights.dtype) && (weights.rank() == 1 || weights.rank() == 2) &&
                     is_less(0, weights.sizes.back()),
                 "its weights may be no rows of floats");
  const Stream stream(site, Layout::contiguous(weights.sizes));
  const Tensor sample = site.output(0);
  const DType type = math_type(weights.dtype);
  for_each_row(site, ReducedShape::trailing(weights.sizes, 1), [&](const Row& row) {
    const auto weight = [&](const Position& at) { return row.body.load(weights, at).to(type); };
    const Value largest = row.fold(Combine::Max, weight);
    row.body.require((row.fold(Combine::Min, weight) >= 0) & (largest < HUGE_VAL),
                     "probability tensor contains either `inf`, `nan` or element < 0");
    row.body.require(largest > 0, "invalid multinomial distribution (sum of probabilities <= 0)");
    row.store(sample, row.find(Combine::ArgMax, [&](const Position& at) {
      return weight(at) / waiting_time(stream.uniform(row.body, at)).to(type);
    }));
  });
}

// Eager raises for a parameter that is out of range.
Value positive(D draw, int arg) {
  decline_unless(draw.site.literal(arg) > 0, "a parameter is not known to be positive");
  return draw.operand(arg);
}

Value cauchy(D draw) {
  const Value angle = (draw.uniform(23) - (0.5 - 0x1p-24)) * std::numbers::pi;
  return fused_multiply_add(positive(draw, 2), apply(OpKind::Tan, angle), draw.operand(1));
}

Value log_normal(D draw) {
  return exp(fused_multiply_add(draw.normal(), positive(draw, 2), draw.operand(1)));
}

Value geometric(D draw) {
  decline_unless(draw.site.literal(1) < 1, "its probability is not below 1");
  const Value failures = log(1 - draw.uniform()) * (1 / log1p(-positive(draw, 1)));
  return apply(OpKind::Floor, failures) + 1;
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules.add("native_dropout", dropout);
  rules.add("native_dropout_backward",
            pointwise([](const Operands& x) { return x[0] * x[1] * x.unrounded(2); }));
  rules.add("rand.default rand_like.default", sampled(&Draw::uniform_in_result));
  rules.add("randn.default randn_like.default", sampled(&Draw::normal));
  rules.add("uniform", sampled(uniform_between));
  rules.add("normal_functional", normal_around(1));
  rules.add("normal", normal_around(0));
  rules.add("exponential", sampled(exponential));
  rules.add("multinomial.default", multinomial);
  rules.add("cauchy.default", sampled(cauchy));
  rules.add("log_normal.default", sampled(log_normal));
  rules.add("geometric.default", sampled(geometric));
  rules.add("randint.default", integer_between(kNone, 0));
  rules.add("randint.low", integer_between(0, 1));
  rules.add("randint_like.default", integer_between(kNone, 1));
  rules.add("randint_like.low_dtype", integer_between(1, 2));
  rules.add("bernoulli.default bernoulli.p bernoulli.Tensor", sampled(bernoulli));
}

}  // namespace fw
