#include <gtest/gtest.h>

#include <random>

#include "support/containers.h"
#include "support/files.h"
#include "userkernel/inspection.h"

namespace fw {
namespace {

using Kind = triton::Access::Kind;

std::string sample(const std::string& name) {
  return read_file(cat(FW_TESTS_FOLDER "/triton/", name, ".ttir"));
}

// Both samples take two tensors and two numbers.
struct Sampled {
  Sampled(std::string ir, Expr rows, Expr width) {
    using enum Parameter::Kind;
    const Buffer buffer{.device = 0, .layout = Layout::contiguous({rows, width})};
    buffers = {buffer, buffer};
    kernel.argument_names = {"x", "out", "rows", "width"};
    kernel.configs = {
        {std::move(ir), {{Pointer, 0}, {Pointer, 1}, {Number, 2}, {Number, 3}}, {4, 5, 5}}};
    const std::vector arguments = {Argument::of(View{buffer.layout, 0, 0}),
                                   Argument::of(View{buffer.layout, 1, 0}),
                                   Argument::of(rows),
                                   Argument::of(width),
                                   Argument::of(Expr(4)),
                                   Argument::of(Expr(1))};
    seen.emplace(kernel, arguments, buffers, Assumptions({rows, width}));
  }

  UserKernel kernel;
  std::vector<Buffer> buffers;
  std::optional<Inspection> seen;
};

Expr size(int id, int64_t hint) { return Expr::symbol(id, {2, Range::kUnbounded}, hint); }

TEST(Triton, ALoopOverRowsCoversThemIfTheyFitItsTile) {
  EXPECT_TRUE(Sampled(sample("center_rows"), 37, 100).seen->covers(1));
  EXPECT_TRUE(Sampled(sample("center_rows"), 3, 128).seen->covers(1));
  EXPECT_FALSE(Sampled(sample("center_rows"), 37, 129).seen->covers(1));
  EXPECT_FALSE(Sampled(sample("center_rows"), 37, 100).seen->may_change(0));
}

TEST(Triton, AProofForSymbolicSizesSaysWhatItRestsOn) {
  Sampled call(sample("center_rows"), size(0, 37), size(1, 100));
  ASSERT_TRUE(call.seen->covers(1));
  const auto holds_for = [&](int64_t rows, int64_t width) {
    const std::array values = {rows, width};
    return std::ranges::all_of(call.seen->assumptions.made(),
                               [&](Expr e) { return evaluate(e, {values}) >= 0; });
  };
  EXPECT_TRUE(holds_for(1000, 128));
  EXPECT_FALSE(holds_for(1000, 129));
  EXPECT_FALSE(holds_for(1 << 25, 128));  // The kernel's own offsets would wrap.
}

TEST(Triton, AnAddressThatMayBeEitherTensorsTouchesAllOfBoth) {
  Sampled call(sample("mixed"), 64, Expr::symbol(0, {0, 1}, 1));
  ASSERT_EQ(call.seen->fault(), "");
  for (const BufferId buffer : {0, 1}) {
    const auto sites = call.seen->sites(0, buffer, Kind::Atomic);
    ASSERT_EQ(sites.size(), 1);
    EXPECT_FALSE(sites[0].index);
    EXPECT_FALSE(call.seen->covers(buffer));
  }
}

TEST(Triton, DeepNestingIsRefused) {
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += "\"a\"() ({";
  EXPECT_THROW(triton::parse(deep), triton::NotUnderstood);
}

std::string mutated(std::string text, std::mt19937& random) {
  constexpr auto kTokens = std::to_array<std::string_view>({"\"",
                                                            "\\",
                                                            "<",
                                                            ">",
                                                            "{",
                                                            "}",
                                                            "(",
                                                            ")",
                                                            ",",
                                                            ":",
                                                            "x",
                                                            "-",
                                                            "0",
                                                            "7",
                                                            "%",
                                                            "#",
                                                            "^bb0",
                                                            "//",
                                                            "\n",
                                                            "i1",
                                                            "i64",
                                                            "9223372036854775807",
                                                            "1099511627776",
                                                            "tensor<4x",
                                                            "!tt.ptr<f32>"});
  const auto below = [&](size_t limit) { return random() % std::max<size_t>(limit, 1); };
  // Finds a word that starts with `sigil`, or nothing.
  const auto word = [&](std::string_view sigil) {
    const size_t start = std::min(text.find(sigil, below(text.size())), text.size());
    return std::pair(start, std::min(text.find_first_of("\",) ", start + 1), text.size()) - start);
  };
  for (size_t edits = 1 + below(3); edits > 0; --edits) {
    const size_t kind = below(6);
    if (kind < 3) {  // These mostly still parse, and so reach the analysis.
      const std::string_view sigil = std::array{"%", "\"arith.", "\"tt."}[kind];
      const auto [from, length] = word(sigil);
      const auto [to, replaced] = word(sigil);
      text.replace(to, replaced, text.substr(from, length));
    } else if (kind == 3) {
      const auto [at, length] = word("= ");
      text.insert(std::min(at + 2, text.size()), kTokens[below(kTokens.size())]);
    } else {
      text.replace(below(text.size()), below(kind == 4 ? 3 : 200), kTokens[below(kTokens.size())]);
    }
  }
  return text;
}

TEST(Triton, DamagedIrIsUnderstoodOrRefused) {
  const char* given = std::getenv("FUSEWIRE_FUZZ_ROUNDS");  // NOLINT(concurrency-mt-unsafe)
  const int64_t rounds = given != nullptr ? triton::leading_integer(given).value_or(0) : 600;
  const std::array samples = {sample("center_rows"), sample("mixed")};
  std::mt19937 random(0);  // NOLINT(cert-msc*)
  int64_t understood = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    Sampled call(mutated(samples[round % 2], random), round % 4 < 2 ? 37 : size(0, 37), 100);
    understood += summarise(*call.seen).empty() ? 0 : 1;
  }
  EXPECT_GT(understood, rounds / 20);
  EXPECT_LT(understood, rounds);
}

}  // namespace
}  // namespace fw
