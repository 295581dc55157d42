// Random expressions, built both as an Expr and as a plain function of the variables.

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "support/arithmetic.h"
#include "symbolic/expr.h"

namespace fw {
namespace {

constexpr int kExpressions = 20'000;
constexpr int kPoints = 24;

struct Point {
  std::array<int64_t, 2> symbols;
  std::array<int64_t, 4> axes;
};

// An expression, how it was written, and its value at each point by plain arithmetic.
struct Sample {
  Expr expr;
  std::string written;
  std::array<int64_t, kPoints> values;
};

class Sampler {
 public:
  explicit Sampler(int seed) : random_(seed) {
    for (Point& point : points) {
      point.symbols = {between(1, 9), between(2, 40)};
      for (size_t axis = 0; axis < extents_.size(); ++axis) {
        const int64_t last = evaluate(extents_[axis], {point.symbols}) - 1;
        // Faults hide at the ends of a range.
        point.axes[axis] = std::clamp<int64_t>(between(-1, last + 1), 0, last);
      }
    }
  }

  Sample sample(int depth) {
    if (depth == 0) return leaf();
    const Sample a = sample(depth - 1);
    switch (between(0, 8)) {
      case 0: return both(a, "*", constant(-4, 12), operator*, std::multiplies<>());
      case 1: return both(a, "*", size(), operator*, std::multiplies<>());
      case 2: return both(a, "//", divisor(), floor_div, floor_quotient);
      case 3: return both(a, "%", divisor(), mod, floor_remainder);
      case 4: return both(a, "min", other(depth), min, std::ranges::min);
      case 5: return both(a, "max", other(depth), max, std::ranges::max);
      case 6: return both(a, "-", other(depth), operator-, std::minus<>());
      default: return both(a, "+", other(depth), operator+, std::plus<>());
    }
  }

  std::array<Point, kPoints> points{};

 private:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  Sample of(Expr e) {
    Sample made{e, to_text(e), {}};
    for (int at = 0; at < kPoints; ++at) {
      made.values[at] = evaluate(e, {points[at].symbols, points[at].axes});
    }
    return made;
  }

  Sample constant(int64_t low, int64_t high) { return of(between(low, high)); }
  Sample size() { return of(symbols_[between(0, 1)] * between(1, 2)); }
  Sample other(int depth) { return sample(static_cast<int>(between(0, depth - 1))); }

  Sample divisor() {
    if (between(0, 9) == 0) return constant(-5, -1);
    return between(0, 2) == 0 ? size() : constant(1, 12);
  }

  Sample leaf() {
    const auto which = static_cast<int>(between(0, 5));
    if (which < 4) return of(Expr::axis(which, extents_[which]));
    return which == 4 ? size() : constant(-9, 9);
  }

  template <class Plain>
  static Sample both(const Sample& a, const char* name, const Sample& b,
                     Expr (*symbolic)(Expr, Expr), Plain plain) {
    Sample made{symbolic(a.expr, b.expr), "(" + a.written + " " + name + " " + b.written + ")", {}};
    for (int at = 0; at < kPoints; ++at) made.values[at] = plain(a.values[at], b.values[at]);
    return made;
  }

  std::mt19937_64 random_;
  std::array<Expr, 2> symbols_ = {Expr::symbol(0, {1, Range::kUnbounded}, 5),
                                  Expr::symbol(1, {2, 40}, 8)};
  std::array<Expr, 4> extents_ = {4, 12, symbols_[0], 2 * symbols_[1]};
};

template <class Check>
void for_each_sample(Check check) {
  for (int seed = 0; seed < kExpressions && !testing::Test::HasFailure(); ++seed) {
    Sampler sampler(seed);
    // Small ones come first, so the first failure is easy to read.
    const Sample sample = sampler.sample(1 + 5 * seed / kExpressions);
    SCOPED_TRACE(sample.written + " became " + to_text(sample.expr));
    check(sample, sampler.points);
  }
}

TEST(ExprProperty, SimplifyingKeepsEveryValue) {
  for_each_sample([](const Sample& sample, const auto& points) {
    for (int at = 0; at < kPoints; ++at) {
      ASSERT_EQ(evaluate(sample.expr, {points[at].symbols, points[at].axes}), sample.values[at]);
    }
  });
}

TEST(ExprProperty, RangesDivisorsAndProofsHold) {
  for_each_sample([](const Sample& sample, const auto&) {
    const Expr e = sample.expr;
    const int64_t least = std::ranges::min(sample.values);
    const int64_t most = std::ranges::max(sample.values);
    EXPECT_TRUE(e->range.low <= least && most <= e->range.high);
    EXPECT_FALSE(is_less(least, e));
    EXPECT_FALSE(is_less(e, most));
    for (const int64_t value : sample.values) {
      ASSERT_EQ(e->divisor == 0 ? value : value % e->divisor, 0);
    }
  });
}

TEST(ExprProperty, SubstitutionAgreesWithEvaluation) {
  for_each_sample([](const Sample& sample, const auto& points) {
    const Point& point = points[0];
    const Expr known = substitute(sample.expr, [&](Expr variable) {
      return Expr(evaluate(variable, {point.symbols, point.axes}));
    });
    EXPECT_EQ(known.constant(), sample.values[0]);
  });
}

TEST(ExprProperty, StridesAreDifferencesOfNeighbours) {
  for_each_sample([](const Sample& sample, const auto& points) {
    const auto stride = stride_along(sample.expr, 1);
    if (!stride) return;
    Point first = points[0];
    first.axes[1] = 0;
    EXPECT_EQ(sample.values[0] - evaluate(sample.expr, {first.symbols, first.axes}),
              points[0].axes[1] * evaluate(*stride, {first.symbols}));
  });
}

}  // namespace
}  // namespace fw
