#include "text_ir.h"

#include <random>

#include "schedule/fusion/fusion.h"
#include "schedule/matmul/matmuls.h"
#include "schedule/memory/in_place.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr std::string_view kEverything = R"(symbol s0 from 2 to any hint 64
symbol s1 from 0 to 100 hint 50
origin "aten.index.Tensor" "model.py:3: y = x[\042i\042]" in "blocks.0" gives "f32[5, 8]"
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

TEST(TextIr, StatesItsLimits) {
  const auto fault = [](const std::string& text) {
    return message_of<Error>([&] { read_program(text); });
  };
  std::string symbols;
  std::string product = "1";
  std::string quotient = "s0";
  for (int id = 0; id < 300; ++id) {
    symbols += cat("symbol s", id, " from 1 to 9 hint 2\n");
    product += cat("*(s", id, " + 1)");
    quotient += cat(" mod s", id);
  }
  EXPECT_TRUE(mentions(fault(cat(symbols, "output (", product, ")")), "may have 1000 terms"));
  EXPECT_TRUE(mentions(fault(cat(symbols, "output (", quotient, ")")), "may have 200 factors"));
  EXPECT_TRUE(mentions(fault("buffer b2000000 f32[] cpu"), "go up to 1000000"));
  EXPECT_TRUE(mentions(fault("\xFF\xFEi"), "save it as UTF-8"));
  EXPECT_TRUE(mentions(fault(std::string((size_t{256} << 20) + 1, ' ')), "longer than 256 MiB"));
}

TEST(TextIr, AFaultInTheMeaningHasItsLineToo) {
  const auto fault = [](const std::string& text) {
    return message_of<Error>([&] { read_program(text); });
  };
  EXPECT_TRUE(mentions(fault("buffer b0 f32[4] cpu\n\n  library 0 \"f\" (b0) gives ()\noutput ()"),
                       "line 3, column 3: node 0: b0 is read before it is written"));
  EXPECT_TRUE(mentions(fault("\nbuffer b0 f32[4] cpu updates b7\n\n"),
                       "line 2, column 1: b7 is not declared"));
  EXPECT_TRUE(mentions(fault("origin \"é\" x"), "line 1, column 12"));
}

constexpr std::string_view kLayer = R"(buffer b0 bf16[64, 32] cuda0
buffer b1 bf16[64, 64] cuda0
buffer b2 f32[64] cuda0
buffer b3 f32[64] cuda0 updates b2
buffer b4 f32[64] cuda0 updates b3
buffer b5 f32[64] cpu
buffer b6 f32[64] cpu
input (b0, b5)
library 9 "aten.mm.default" (b0, b0[32, 64] strides [1, 32] at 0) gives (b1) as matmul plain
signals 0
loop cuda0 (i0 < 64, i1 < 64) {
  %0 = load bf16 b1[64*i0 + i1]
  %1 = cast f32 %0
  %2 = reduce.sum f32 %1 over i1
  store f32 b2[i0] %2 over i0
}
collective 8 "sum" (list(b3)) gives () ordered updates b3 all_reduce among 8 "0"
wait 7 "wait" (list(b4), list()) gives () ordered updates b4
waits 0
loop cpu (i0 < 64) {
  %0 = load f32 b5[63 - i0]
  %1 = scan.sum f32 %0 over i0
  store f32 b6[i0] %1 over i0
}
output (b4, b6)
)";

// Changes, drops or repeats a few tokens or lines, mostly for others of their kind.
std::string damaged(std::string_view text, std::mt19937& random) {
  std::vector<std::string> tokens = {""};
  const auto kind_of = [](char letter) {
    return std::isdigit(letter) != 0 ? 1 : std::isalpha(letter) != 0 || letter == '_' ? 2 : 0;
  };
  for (const char letter : text) {
    if (tokens.back().empty() || kind_of(letter) == 0 ||
        kind_of(letter) != kind_of(tokens.back()[0]))
      tokens.emplace_back();
    tokens.back() += letter;
  }
  const std::array<std::string, 8> extremes = {
      "0", "1", "-1", "999999", "4294967296", "9223372036854775807", "\xFF", ""};
  for (auto edits = 1 + random() % 3; edits > 0; --edits) {
    std::string& token = tokens[1 + random() % (tokens.size() - 1)];
    const std::string old = token;
    for (int tries = 0; tries < 20 && (token == old || kind_of(token[0]) != kind_of(old[0]));
         ++tries)
      token = tokens[1 + random() % (tokens.size() - 1)];
    if (random() % 5 == 0) token = extremes[random() % extremes.size()];
  }
  return join(tokens, "");
}

TEST(TextIr, DamagedTextIsScheduledOrRaisesAnError) {
  const char* asked = std::getenv("FUSEWIRE_FUZZ_ROUNDS");  // NOLINT(concurrency-mt-unsafe)
  const int rounds = asked != nullptr ? std::stoi(asked) : 1000;

  int compiled = 0;
  for (int round = 0; round < rounds; ++round) {
    std::mt19937 random(round);
    const std::string text = damaged(round % 2 == 0 ? kEverything : kLayer, random);
    SCOPED_TRACE(text);
    try {
      const std::string printed = to_text(read_program(text));
      EXPECT_EQ(to_text(read_program(printed)), printed);
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("line ")) << error.what();
      continue;
    }
    const std::string fault =
        message_of<std::runtime_error>([&] { verify(scheduled(read_program(text), "fuse")); });
    compiled += fault == "nothing was thrown" ? 1 : 0;
  }
  EXPECT_GT(compiled, rounds / 50);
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
