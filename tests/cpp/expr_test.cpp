#include "symbolic/expr.h"

#include <gtest/gtest.h>

namespace fw {

// NOLINTNEXTLINE(misc-unused-*): GoogleTest finds it by name.
void PrintTo(const Expr& e, std::ostream* out) { *out << to_text(e); }

namespace {

const Expr n = Expr::symbol(0, {2, Range::kUnbounded}, 64);
const Expr i = Expr::axis(0, 10);
const Expr j = Expr::axis(1, 8);
const Expr k = Expr::axis(2, n);

TEST(Expr, EqualPolynomialsAreOneObject) {
  EXPECT_EQ((i + j) * (i - j), i * i - j * j);
  EXPECT_EQ(n * i + k - i * n, k);
}

TEST(Expr, DivisionUndoesRowMajorIndexing) {
  EXPECT_EQ(floor_div(8 * i + j, 8), i);
  EXPECT_EQ(mod(8 * i + j, 8), j);
  EXPECT_EQ(floor_div(n * i + k, n), i);
  EXPECT_EQ(mod(n * i + k, n), k);
}

TEST(Expr, QuotientAndRemainderRecombine) {
  EXPECT_EQ(floor_div(k, 3) * 3 + mod(k, 3), k);
  EXPECT_EQ(floor_div(floor_div(k, 3), 4), floor_div(k, 12));
}

TEST(Expr, NegativeNumbersRoundDown) {
  EXPECT_EQ(floor_div(-7, 2), Expr(-4));
  EXPECT_EQ(mod(-7, 2), Expr(1));
  EXPECT_EQ(mod(7, -2), Expr(-1));
}

TEST(Expr, ProofsUseSymbolicExtents) {
  EXPECT_TRUE(is_in_range(n * i + k, 10 * n));
  EXPECT_FALSE(is_in_range(n * i + k + 1, 10 * n));
  EXPECT_EQ(min(k, n), k);
}

TEST(Expr, KnowsStridesAndDivisors) {
  EXPECT_EQ(stride_along(n * i + k, 0), n);
  EXPECT_EQ(stride_along(floor_div(k, 2), 2), std::nullopt);
  EXPECT_TRUE(is_multiple(16 * n * i + 24, 8));
  EXPECT_FALSE(is_multiple(16 * n * i + 24, 16));
}

TEST(Expr, WindowsOfWindowsDoNotNest) {
  EXPECT_EQ(Expr::within(Expr::within(i - 1, 8) - 2, 4), Expr::within(i - 3, 4));
}

TEST(Expr, DeeplyNestedMaximaAreCheapToBuild) {
  constexpr int kDepth = 40;
  Expr largest = 0;
  for (int id = 0; id < kDepth; ++id)
    largest = max(largest, Expr::symbol(id, {2, Range::kUnbounded}, 5) + id);
  const std::vector<int64_t> values(kDepth, 3);
  EXPECT_EQ(evaluate(largest, {values}), kDepth + 2);
}

}  // namespace
}  // namespace fw
