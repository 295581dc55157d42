#include "symbolic/magnitude.h"

#include <gtest/gtest.h>

#include "codegen/index_text.h"
#include "support/arithmetic.h"

namespace fw {
namespace {

TEST(Magnitude, CoversTheDividendOfASmallRemainder) {
  const Expr i = Expr::axis(0, 1001);
  EXPECT_EQ(magnitude(mod(i * 1'000'000'007, 61)), 1'000'000'007e3);
  EXPECT_EQ(magnitude(1000 - i), 2000);
}

TEST(Magnitude, OfAnUnboundedSizeIsOnlyEstimated) {
  const Expr n = Expr::symbol(0, {2, Range::kUnbounded}, 100);
  EXPECT_GE(magnitude(n), Range::kUnbounded);
  EXPECT_EQ(typical_magnitude(n * n), 10'000);
}

TEST(Magnitude, TreesAreMeasuredWithoutWalkingThem) {
  Expr e = Expr::axis(0, 1009 * 7);
  for (int round = 0; round < 60; ++round)
    e = mod(mod(e, 1009) * 7 + floor_div(e, 1009) + 1, 1009 * 7);
  EXPECT_TRUE(is_larger_than(e, 1000));
  EXPECT_FALSE(is_larger_than(Expr::axis(0, 8) * 2 + 1, 2));
}

TEST(Magnitude, NestedRemaindersKeepTheirCoefficientsSmall) {
  constexpr int64_t kModulus = 1009;
  Expr e = Expr::axis(0, kModulus);
  int64_t expected = 5;
  for (int round = 0; round < 200; ++round) {
    e = mod(e * 32000 + 1, kModulus);
    expected = (expected * 32000 + 1) % kModulus;
    ASSERT_LE(magnitude(e), kNarrowMagnitude);
  }
  const std::vector<int64_t> axes = {5};
  EXPECT_EQ(evaluate(e, {{}, axes}), expected);
}

TEST(Magnitude, OverflowHasATypeOfItsOwn) { EXPECT_THROW(Expr(INT64_MAX) * 2, Overflow); }

TEST(IndexText, VariablesAreWidenedWhereAnIntMayOverflow) {
  const Expr lane = Expr::axis(0, 16);
  EXPECT_EQ(index_text(lane * 1000, {"l"}, {}), "(1000 * l)");
  EXPECT_EQ(index_text(lane * 960'000'000, {"l"}, {}), "(960000000 * idx(l))");
}

}  // namespace
}  // namespace fw
