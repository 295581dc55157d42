#include "ir/lifetimes.h"
#include "schedule/dead_code.h"
#include "schedule/fusion/fusion.h"
#include "schedule/memory/in_place.h"
#include "text_ir.h"

namespace fw {
namespace {

const Targets kTargets = {Target::cpu(2, 64), Target::h100()};

Program fused(const std::string& text) {
  Program program = remove_dead_code(fuse(parse_and_verify(text), {kTargets}));
  verify(program);
  return program;
}

std::string only_refusal(const Program& program) {
  const auto refusals = explain_refusals(program, {kTargets});
  return refusals.size() == 1 ? std::string(name_of(refusals[0].refusal.reason)) : "not one";
}

// b1 = exp(b0), and room for more.
constexpr const char* kExp = R"(
  buffer b0 f32[1024, 1024] cuda0
  buffer b1 f32[1024, 1024] cuda0
  buffer b2 f32[1024] cuda0
  buffer b3 f32[1024, 1024] cuda0
  buffer b4 f32[1024, 1024] cuda0
  input (b0)
  loop cuda0 (i0 < 1048576) {
    %0 = load f32 b0[i0]
    %1 = exp f32 %0
    store f32 b1[i0] %1 over i0
  })";

constexpr const char* kRowSum = R"(
  loop cuda0 (i0 < 1024, i1 < 1024) {
    %0 = load f32 b1[1024*i0 + i1]
    %1 = reduce.sum f32 %0 over i1
    store f32 b2[i0] %1 over i0
  })";

TEST(Fusion, ExpFusesIntoTheRowSumThatReadsIt) {
  EXPECT_EQ(to_text(fused(cat(kExp, kRowSum, "\noutput (b2)"))), normalized(R"(
    buffer b0 f32[1024, 1024] cuda0
    buffer b2 f32[1024] cuda0
    input (b0)
    loop cuda0 (i0 < 1024, i1 < 1024) {
      %0 = load f32 b0[1024*i0 + i1]
      %1 = exp f32 %0
      %2 = reduce.sum f32 %1 over i1
      store f32 b2[i0] %2 over i0
    }
    output (b2))"));
}

TEST(Fusion, AResultThatIsAlsoAnOutputIsStoredOnTheWay) {
  const Program program = fused(cat(kExp, kRowSum, "\noutput (b1, b2)"));
  ASSERT_EQ(program.nodes.size(), 1);
  EXPECT_EQ(program.nodes[0].writes(), (std::vector{1, 2}));
  EXPECT_EQ(program.reads(program.nodes[0]), std::vector{0});
}

std::string scaled_by_sum(const std::string& which) {
  return cat(kExp, kRowSum, R"(
    loop cuda0 (i0 < 1024, i1 < 1024) {
      %0 = load f32 b1[1024*i0 + i1]
      %1 = load f32 b2[)",
             which, R"(]
      %2 = div f32 %0 %1
      store f32 b3[1024*i0 + i1] %2 over i0 i1
    }
    output (b3))");
}

TEST(Fusion, ARowUsesItsOwnSumInTheSameKernel) {
  EXPECT_EQ(fused(scaled_by_sum("i0")).nodes.size(), 1);
}

TEST(Fusion, ARowCannotUseTheSumsOfOtherRows) {
  const Program program = fused(scaled_by_sum("1023 - i0"));
  EXPECT_EQ(program.nodes.size(), 2);
  EXPECT_EQ(only_refusal(program), "index_mismatch");
}

TEST(Fusion, ALibraryCallBetweenTwoLoopsKeepsThemApart) {
  const Program program = fused(cat(kExp, R"(
    library 0 "aten.mm.default" (b1, b1) gives (b3)
    loop cuda0 (i0 < 1048576) {
      %0 = load f32 b1[i0]
      %1 = load f32 b3[i0]
      %2 = add f32 %0 %1
      store f32 b4[i0] %2 over i0
    }
    output (b4))"));
  EXPECT_EQ(program.nodes.size(), 3);
  EXPECT_EQ(only_refusal(program), "cycle");
}

TEST(DeadCode, KeepsEffectsAndNothingElse) {
  const Program program = remove_dead_code(parse_and_verify(cat(kExp, kRowSum, R"(
    fallback 0 "log" (b1) gives () ordered
    library 0 "aten.mm.default" (b1, b1) gives (b3)
    output ())")));
  ASSERT_EQ(program.nodes.size(), 2);
  EXPECT_EQ(program.nodes[1].call()->name, "log");
}

TEST(Lifetimes, InputsAndIntermediatesDieAtTheirLastUse) {
  EXPECT_EQ(last_uses(parse_and_verify(cat(kExp, kRowSum, "\noutput (b2)"))),
            (std::vector<std::vector<BufferId>>{{0}, {1}}));
}

Program placed_update(const std::string& source) {
  Program program = place_updates(parse_and_verify(cat(R"(
    buffer b0 f32[64] cpu
    buffer b1 f32[64] cpu
    buffer b2 f32[64] cpu
    input (b0)
    loop cpu (i0 < 64) {
      %0 = load f32 b0[)",
                                                       source, R"(]
      %1 = neg f32 %0
      store f32 b1[i0] %1 over i0
    }
    library 0 "reads the old value" (b0) gives (b2)
    commit b0 = b1
    output (b2))")));
  verify(program);
  return program;
}

TEST(InPlace, ReadersOfTheOldValueMoveAheadOfTheUpdate) {
  const Program program = placed_update("i0");
  ASSERT_EQ(program.nodes.size(), 2);
  EXPECT_NE(program.nodes[0].call(), nullptr);
  EXPECT_EQ(program.buffers[1].reuses, 0);
}

TEST(InPlace, AnUpdateThatReadsOtherElementsIsCopiedBack) {
  const Program program = placed_update("63 - i0");
  EXPECT_EQ(program.nodes.size(), 3);
  EXPECT_EQ(program.buffers[1].reuses, kNone);
}

}  // namespace
}  // namespace fw
