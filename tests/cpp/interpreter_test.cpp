#include "ir/interpreter.h"

#include <cmath>

#include "ir/canonical.h"
#include "ir/evaluate.h"
#include "text_ir.h"

namespace fw {
namespace {

void run(const std::string& text, std::initializer_list<void*> memory) {
  interpret(*parse_and_verify(text).nodes.at(0).loop(), memory, {});
}

TEST(Interpreter, ReducesAndScansAlongTheirOwnAxes) {
  std::vector<float> x = {1, 2, 3, 10, 20, 30};
  std::vector<float> shares(6);
  run(R"(
    buffer b0 f32[2, 3] cpu
    buffer b1 f32[2, 3] cpu
    input (b0)
    loop cpu (i0 < 2, i1 < 3) {
      %0 = load f32 b0[3*i0 + i1]
      %1 = scan.sum f32 %0 over i1
      %2 = reduce.min f32 %0 over i1
      %3 = div f32 %1 %2
      store f32 b1[3*i0 + i1] %3 over i0 i1
    })",
      {x.data(), shares.data()});
  EXPECT_EQ(shares, (std::vector<float>{1, 3, 6, 1, 3, 6}));
}

TEST(Interpreter, DotsSumProductsOverTheirAxes) {
  std::vector<float> x = {1, 2, 3, 4};
  std::vector<float> square(4);
  run(R"(
    buffer b0 f32[2, 2] cpu
    buffer b1 f32[2, 2] cpu
    input (b0)
    loop cpu (i0 < 2, i1 < 2, i2 < 2) {
      %0 = load f32 b0[2*i0 + i2]
      %1 = load f32 b0[2*i2 + i1]
      %2 = dot.sum f32 %0 %1 over i2
      store f32 b1[2*i0 + i1] %2 over i0 i1
    })",
      {x.data(), square.data()});
  EXPECT_EQ(square, (std::vector<float>{7, 10, 15, 22}));
}

TEST(Interpreter, RaisesTheMessageOfABadIndex) {
  const std::string gather = R"(
    buffer b0 i64[2] cpu
    buffer b1 i64[2] cpu
    input (b0)
    loop cpu (i0 < 2) {
      %0 = load i64 b0[i0]
      %1 = check_index i64 [2] %0 else "no such row"
      %2 = load i64 b0[%1]
      store i64 b1[i0] %2 over i0
    })";
  std::vector<int64_t> rows = {1, 0};
  std::vector<int64_t> picked(2);
  run(gather, {rows.data(), picked.data()});
  EXPECT_EQ(picked, (std::vector<int64_t>{0, 1}));
  rows[1] = 2;
  EXPECT_EQ(message_of<Error>([&] { run(gather, {rows.data(), picked.data()}); }), "no such row");
}

TEST(Scalars, RoundToNearestEvenAndWrap) {
  const auto rounded = [](double value, DType type) {
    return convert(Scalar::of_real(value), DType::F64, type).real();
  };
  EXPECT_EQ(rounded(257, DType::BF16), 256);
  EXPECT_EQ(rounded(259, DType::BF16), 260);
  EXPECT_EQ(rounded(65520, DType::F16), HUGE_VAL);
  EXPECT_EQ(convert(Scalar::of_integer(200), DType::I64, DType::I8).integer(), -56);
}

TEST(Scalars, MaximumPropagatesNan) {
  const std::array<Scalar, 3> operands = {Scalar::of_real(1), Scalar::of_real(std::nan(""))};
  EXPECT_TRUE(std::isnan(evaluate(OpKind::Max, DType::F32, DType::F32, operands).real()));
}

// The published test vector of Philox 4x32-10 for a zero counter and key starts with 0x6627e8d5.
TEST(Philox, MatchesItsTestVector) { EXPECT_EQ(random_bits(0, 0, 24), 0x6627e8); }

TEST(Canonical, JoinsAxesAndSplitsAwayDivisions) {
  const auto canonical_text = [](const std::string& extents, const std::string& body) {
    const std::string text = "buffer b0 f32[24] cpu\nbuffer b1 f32[24] cpu\ninput (b0)\nloop cpu " +
                             extents + " {\n" + body + "\n}";
    return to_text(canonical(*parse_and_verify(text).nodes[0].loop()));
  };
  EXPECT_TRUE(mentions(canonical_text("(i0 < 6, i1 < 1, i2 < 4)", R"(
      %0 = load f32 b0[i0 + 6*i2]
      store f32 b1[i0 + 6*i2] %0 over i0 i1 i2)"),
                       "(i0 < 24)"));
  EXPECT_TRUE(mentions(canonical_text("(i0 < 24)", R"(
      %0 = load f32 b0[i0 / 4]
      store f32 b1[i0] %0 over i0)"),
                       "(i0 < 6, i1 < 4)"));
}

}  // namespace
}  // namespace fw
