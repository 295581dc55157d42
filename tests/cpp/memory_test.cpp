#include <random>

#include "ir/lifetimes.h"
#include "support/range_max.h"
#include "text_ir.h"

namespace fw {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

Program arranged(const std::string& text) { return scheduled(parse_and_verify(text), "arrange"); }

std::string buffers(int how_many, int64_t elements) {
  std::string text;
  for (int id = 0; id < how_many; ++id) text += cat("buffer b", id, " f32[", elements, "] cuda0\n");
  return text;
}

std::string negation(int from, int to, int64_t elements, const std::string& index = "i0") {
  return cat("loop cuda0 (i0 < ", elements, ") {\n%0 = load f32 b", from, "[", index,
             "]\n%1 = neg f32 %0\nstore f32 b", to, "[i0] %1 over i0\n}\n");
}

std::string matmul(int from, int to) {
  return cat("library 0 \"mm\" (b", from, ") gives (b", to, ")\n");
}

TEST(Reuse, AResultTakesOverWhatItsLoopIsLastToRead) {
  const Program program = arranged(cat(buffers(3, kMebibyte), "input (b0)\n", matmul(0, 1),
                                       negation(1, 2, kMebibyte), "output (b2)"));
  EXPECT_EQ(program.buffers[2].reuses, 1);
  EXPECT_EQ(plan_memory(program).peak(), 4 * kMebibyte);
}

TEST(Reuse, NotWhereAnotherThreadReadsTheElement) {
  const Program program = arranged(cat(buffers(3, 64), "input (b0)\n", matmul(0, 1),
                                       negation(1, 2, 64, "63 - i0"), "output (b2)"));
  EXPECT_EQ(program.buffers[2].reuses, kNone);
}

TEST(Reuse, NotWhatACallerOrACustomOperatorMayHold) {
  const Program program = arranged(cat(buffers(4, 64), "input (b0)\n", negation(0, 1, 64),
                                       "fallback 0 \"log\" (b1) gives () ordered\n",
                                       negation(1, 2, 64), "output (b2)"));
  EXPECT_EQ(program.buffers[1].reuses, kNone);
  EXPECT_EQ(program.buffers[2].reuses, kNone);
}

TEST(Plan, ViewsOfOneBufferCountOnceAndLiveUntilTheLastDies) {
  const MemoryPlan plan = plan_memory(parse_and_verify(R"(
    buffer b0 f32[256] cuda0
    buffer b1 f32[256] cuda0
    buffer b2 f32[128] cuda0 aliases b1
    buffer b3 f32[128] cuda0 aliases b1
    buffer b4 f32[1] cuda0
    input (b0)
    library 0 "mm" (b0) gives (b1)
    fallback 0 "split" (b1) gives (b2, b3)
    fallback 0 "change" (b2) gives () mutates
    library 0 "mm" (b3) gives (b4)
    output (b4))"));
  EXPECT_EQ(plan.bytes, (std::vector<int64_t>{1024, 1024, 1024, 1028}));
}

TEST(Order, ABranchEndsBeforeTheNextBegins) {
  const Program program =
      arranged(cat(buffers(3, kMebibyte), R"(
    buffer b3 f32[1] cuda0
    buffer b4 f32[1] cuda0
    input (b0)
    )",
                   matmul(0, 1), matmul(0, 2), matmul(1, 3), matmul(2, 4), "output (b3, b4)"));
  EXPECT_EQ(plan_memory(program).peak(), 4 * kMebibyte + 8);
}

TEST(Packing, IndependentLoopsShareALaunchAndDependentOnesDoNot) {
  const Program program =
      arranged(cat(buffers(5, 64), "input (b0, b1)\n", negation(0, 2, 64),
                   negation(2, 3, 64, "63 - i0"), negation(1, 4, 64), "output (b3, b4)"));
  EXPECT_EQ(program.pack_at(0).size(), 2);
  EXPECT_EQ(program.nodes[2].writes(), std::vector{3});
}

TEST(Packing, TheVerifierRejectsAPackWithADependency) {
  const std::string text = cat(buffers(3, 64), "input (b0)\n", negation(0, 1, 64), "packed\n",
                               negation(1, 2, 64), "output (b2)");
  EXPECT_TRUE(mentions(message_of<InternalError>([&] { parse_and_verify(text); }), "reads b1"));
}

TEST(RangeMax, AgreesWithAnArray) {
  constexpr int kSize = 37;
  std::mt19937 random(1);  // NOLINT(cert-msc*): a test should repeat.
  std::vector<int64_t> plain(kSize);
  RangeMax tree(kSize);
  for (int step = 0; step < 500; ++step) {
    const int begin = static_cast<int>(random() % kSize);
    const int end = begin + 1 + static_cast<int>(random() % (kSize - begin));
    EXPECT_EQ(tree.largest(begin, end),
              *std::max_element(plain.begin() + begin, plain.begin() + end));
    const auto amount = static_cast<int64_t>(random() % 200) - 100;
    tree.add(begin, end, amount);
    for (int at = begin; at < end; ++at) plain[at] += amount;
  }
}

}  // namespace
}  // namespace fw
