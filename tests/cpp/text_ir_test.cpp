#include "text_ir.h"

namespace fw {
namespace {

constexpr std::string_view kEverything = R"(symbol s0 from 2 to any hint 64
symbol s1 from 0 to 100 hint 50
origin "aten.index.Tensor" "model.py:3: y = x[\042i\042]"
buffer b0 f32[s0, 8] strides [1, s0] cuda0
buffer b1 i64[5] cuda0
buffer b2 bf16[5] cuda0
buffer b3 i64[s1, 1] cuda0
buffer b4 f32[s0, 8] strides [1, s0] cuda0 updates b0
input (b0, b1, s0, none)
from 0
loop cuda0 (i0 < 5, i1 < 8) {
  %0 = load i64 b1[i0]
  %1 = check_index i64 [s0] %0 else "bad\012row"
  %2 = test bool [i1 - 2]
  %3 = load f32 b0[%1 + s0*within(i1 - 2, 6)] if %2
  %4 = constant f32 -inf
  %5 = select f32 %2 %3 %4
  %6 = reduce.max f32 %5 over i1
  %7 = cast bf16 %6
  store bf16 b2[i0] %7 over i0
}
fallback 7 "aten.nonzero.default" (b2[2] strides [2] at 1, list(real 0.5, true, "x"), host 3 "cpu") keywords "device" gives (b3) ordered because "why"
loop cuda0 (i0 < s1) {
  %0 = load i64 b3[i0]
  %1 = check_index i64 [s0] %0 else ""
  %2 = constant f32 1e-07
  store.sum f32 b4[%1] %2 over i0 ordered
}
commit b0 = b4
output (b2, s1 / 2)
)";

TEST(TextIr, PrintsWhatItParsed) {
  const std::string printed = normalized(kEverything);
  EXPECT_EQ(normalized(printed), printed);
  EXPECT_EQ(std::ranges::count(printed, '\n'), std::ranges::count(kEverything, '\n'));
  for (const auto* line :
       {"%6 = reduce.max f32 %5 over i1", "store.sum f32 b4[%1] %2 over i0 ordered",
        R"(else "bad\012row")", "b2[2] strides [2] at 1", "constant f32 -inf"}) {
    EXPECT_TRUE(mentions(printed, line));
  }
}

TEST(TextIr, KeepsUsersTextAsText) {
  EXPECT_EQ(parse_program(kEverything).origins[0].source, R"(model.py:3: y = x["i"])");
}

TEST(TextIr, ReadsWindowsLineEndsAndAByteOrderMark) {
  std::string saved = "\xEF\xBB\xBF";
  for (const char letter : kEverything) saved += letter == '\n' ? "\t\r\n" : std::string(1, letter);
  EXPECT_EQ(normalized(saved), normalized(kEverything));
}

TEST(TextIr, NamesTheLineAndColumnOfAFault) {
  const auto fault = [](const std::string& text) {
    return message_of<Error>([&] { parse_program(text); });
  };
  EXPECT_TRUE(mentions(fault("buffer b0 f32[4] cpu\ninput (b1)"), "line 2, column 10"));
  EXPECT_TRUE(mentions(fault("buffer b0 f33[4] cpu"), "'f33' is not a type"));
  EXPECT_TRUE(mentions(fault("output " + std::string(5000, '(')), "nest deeper"));
}

TEST(TextIr, EveryTruncationParsesOrRaisesAnError) {
  int rejected = 0;
  for (size_t length = 0; length < kEverything.size(); ++length) {
    try {
      parse_program(kEverything.substr(0, length));
    } catch (const Error&) {
      ++rejected;
    }
  }
  EXPECT_GT(rejected, 500);
}

std::string fault_in(const std::string& body) {
  const std::string text = R"(
    origin "aten.exp.default" "model.py:9: y = exp(x) + 1"
    buffer b0 bf16[4, 4] cpu
    buffer b1 bf16[4, 4] cpu
    buffer b2 bf16[4, 4] cpu
    input (b0)
    from 0
    loop cpu (i0 < 4, i1 < 4) {
      %0 = load bf16 b0[4*i0 + i1]
      )" + body + "\n}\noutput (b1)";
  return message_of<InternalError>([&] { parse_and_verify(text); });
}

TEST(Verifier, RejectsArithmeticInHalvesAndNamesItsSource) {
  const std::string fault = fault_in("%1 = exp bf16 %0");
  EXPECT_TRUE(mentions(fault, "(exp) has the wrong types"));
  EXPECT_TRUE(mentions(fault, "model.py:9"));
}

TEST(Verifier, RejectsAStoreThatRaces) {
  EXPECT_TRUE(mentions(fault_in("store bf16 b1[i0] %0 over i0"), "an axis that it does not span"));
}

TEST(Verifier, RejectsBuffersWithoutOneWriter) {
  EXPECT_TRUE(mentions(fault_in("%1 = load bf16 b2[0]"), "b2 is read before it is written"));
  EXPECT_TRUE(mentions(fault_in("store bf16 b0[4*i0 + i1] %0 over i0 i1"), "b0 is written twice"));
}

}  // namespace
}  // namespace fw
