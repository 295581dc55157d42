#include "codegen/cpu/generate.h"
#include "codegen/cuda/generate.h"
#include "jit/platform.h"
#include "text_ir.h"

namespace fw {
namespace {

// Gives a loop over a matrix b0, with `body` and one result b1.
Kernel kernel_of(std::string_view device, std::string_view result, std::string_view axes,
                 std::string_view body) {
  const Program program = parse_and_verify(
      cat("symbol s0 from 200 to 300 hint 256\nbuffer b0 f32[8000000] ", device, "\nbuffer b4 ",
          result, " ", device, "\nbuffer b1 ", result, " ", device, " updates b4",
          "\nbuffer b2 i64[8000000] ", device, "\nbuffer b3 bf16[8000000] ", device,
          "\ninput (b0, b2, b3, b4, s0)\nloop ", device, " (", axes, ") {\n", body, "\n}"));
  return extract_kernel(program, program.nodes[0]).kernel;
}

Kernel row_sums(std::string_view device) {
  return kernel_of(device, "f32[6]", "i0 < 6, i1 < 4096", R"(
    %0 = load f32 b0[4096*i0 + i1]
    %1 = reduce.sum f32 %0 over i1
    store f32 b1[i0] %1 over i0)");
}

Plan forced(std::string_view text, const Kernel& kernel, const Target& target) {
  return plan_with(parse_tiling(text, kernel.loop), kernel.loop, kernel.buffers, target);
}

TEST(ForcedTiling, DecidesTheLaunchesOfAGpuKernel) {
  const Kernel kernel = row_sums("cuda0");
  const Plan plan = forced(R"(row_reduction parallel_axes=[0] reduction_axes=[1] vector_axis=1
                              vector_width=2 unroll=3 reduction_threads=96 splits=5)",
                           kernel, Target::h100());
  EXPECT_EQ(describe(plan.tiling, plan.passes), "row, 2 lanes x 3, 1 x 96 threads, 5 parts");
  const Generated code = generate_cuda(kernel, plan);
  ASSERT_EQ(code.launches.size(), 2);
  EXPECT_EQ(code.launches[0].threads, 96);
  EXPECT_EQ(code.launches[0].blocks, Expr(6 * 5));
}

TEST(ForcedTiling, RunsOnTheCpu) {
  const Kernel kernel = row_sums("cpu");
  const auto platform = make_cpu_platform(Target::cpu(1, 16));
  const PlannedLaunch launch{
      kernel.name,
      {{kernel, forced(R"(cpu_row_reduction parallel_axes=[0] reduction_axes=[1] vector_axis=1
                                                              vector_width=4 unroll=24 chains=2 splits=3)",
                       kernel, platform->target())}}};
  const auto runnable = platform->device()->load(std::move(platform->build({&launch, 1})[0]));
  EXPECT_EQ(runnable->compiled.tiling, "row, 4 lanes, 3 parts");
  std::vector<float> matrix(size_t{6} * 4096);
  std::vector<float> expected(6);
  for (size_t i = 0; i < matrix.size(); ++i)
    expected[i / 4096] += matrix[i] = static_cast<float>(i % 101);
  std::vector<float> sums(6);
  const auto bench = platform->device()->bench(kCpu);
  std::array<void*, 3> pointers = {
      matrix.data(), sums.data(),
      bench->allocate(runnable->compiled.families[0].entries.workspace_bytes->hint, 0)};
  const Arguments arguments{pointers, {}};
  runnable->run({&arguments, 1}, kCpu, *bench);
  EXPECT_EQ(sums, expected);
}

std::vector<Kernel> kernels_of_every_kind(std::string_view device) {
  const auto keyed_sum = [&](int rows) {
    return kernel_of(device, cat("f32[", rows * 8, "]"),
                     cat("i0 < ", rows, ", i1 < 8, i2 < 500000"), cat(R"(
      %0 = load i64 b2[i2]
      %1 = index i64 [i0]
      %2 = eq bool %0 %1
      %3 = load f32 b0[8*i2 + i1]
      %4 = constant f32 0
      %5 = select f32 %2 %3 %4
      %6 = reduce.sum f32 %5 over i2
      store f32 b1[8*i0 + i1] %6 over i0 i1)"));
  };
  std::vector kernels = {
      row_sums(device),
      kernel_of(device, "f32[65536]", "i0 < 1024, i1 < 1024, i2 < 64, i3 < 64", R"(
        %0 = load bf16 b3[64*i0 + i2]
        %1 = load bf16 b3[64*i1 + i2 + 65536]
        %2 = score.sum f32 %0 %1 over i2
        %3 = cast bf16 %2
        %4 = load bf16 b3[64*i1 + i3 + 131072]
        %5 = dot.sum f32 %3 %4 over i1
        store f32 b1[64*i0 + i3] %5 over i0 i3)"),
      keyed_sum(16),
      keyed_sum(100000),
      kernel_of(device, "f32[1000000]", "i0 < 1000, i1 < 1000, i2 < 300", R"(
        %0 = load i64 b2[300*i0 + i2]
        %1 = index i64 [i1]
        %2 = eq bool %0 %1
        %3 = load f32 b0[300*i0 + i2]
        %4 = constant f32 0
        %5 = select f32 %2 %3 %4
        %6 = reduce.sum f32 %5 over i2
        store f32 b1[1000*i0 + i1] %6 over i0 i1)"),
      kernel_of(device, "f32[8000000]", "i0 < s0, i1 < 5001",
                "%0 = load f32 b0[5003*i0 + i1]\nstore f32 b1[5001*i0 + i1] %0 over i0 i1"),
      kernel_of(device, "f32[1048576]", "i0 < 1024, i1 < 1024",
                "%0 = load f32 b0[i0 + 1024*i1]\nstore f32 b1[1024*i0 + i1] %0 over i0 i1"),
      kernel_of(device, "f32[512]", "i0 < 512, i1 < 8192",
                "%0 = load f32 b0[i0 + 512*i1]\n%1 = reduce.max f32 %0 over i1\nstore f32 b1[i0] "
                "%1 over i0"),
      kernel_of(device, "f32[100000]", "i0 < 100000, i1 < 7",
                "%0 = load f32 b0[7*i0 + i1]\n%1 = reduce.max f32 %0 over i1\nstore f32 b1[i0] %1 "
                "over i0"),
      kernel_of(device, "f32[4000000]", "i0 < 4000000",
                "%0 = load f32 b0[i0]\n%1 = scan.sum f32 %0 over i0\nstore f32 b1[i0] %1 over i0"),
      kernel_of(device, "f32[4096]", "i0 < 1000, i1 < 64",
                "%0 = load f32 b0[64*i0 + i1]\nstore.sum f32 b1[i1] %0 over i0 i1 ordered")};
  if (device == "cpu") return kernels;
  kernels.push_back(kernel_of(device, "f32[1048576]", "i0 < 1024, i1 < 1024, i2 < 2048", R"(
    %0 = load bf16 b3[2048*i0 + i2]
    %1 = load bf16 b3[2048*i1 + i2 + 4194304]
    %2 = dot.sum f32 %0 %1 over i2
    store f32 b1[1024*i0 + i1] %2 over i0 i1)"));
  return kernels;
}

TEST(ForcedTiling, TheTextOfAPlanGivesItBack) {
  std::set<size_t> kinds;
  for (const Target& target : {Target::h100(), Target::card("a10"), Target::cpu(8, 64)}) {
    for (const Kernel& kernel : kernels_of_every_kind(target.is_gpu ? "cuda0" : "cpu")) {
      const auto source = [&](const Plan& plan) {
        return (target.is_gpu ? generate_cuda(kernel, plan) : generate_cpu(kernel, plan, target))
            .text;
      };
      for (const Plan& plan : close_plans(kernel.loop, kernel.buffers, target, false)) {
        const std::string text = to_text(plan.tiling);
        const Plan again =
            plan_with(parse_tiling(text, plan.loop), plan.loop, kernel.buffers, target);
        EXPECT_EQ(to_text(again.tiling), text);
        EXPECT_EQ(source(again), source(plan)) << text;
        EXPECT_DOUBLE_EQ(again.estimate.ns, plan.estimate.ns) << text;
        kinds.insert(plan.tiling.index());
      }
    }
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Tiling>);
}

TEST(ForcedTiling, WhatDoesNotFitIsAnError) {
  const auto fault = [](std::string_view text) {
    return message_of<Error>([&] { forced(text, row_sums("cuda0"), Target::h100()); });
  };
  EXPECT_TRUE(mentions(fault("rows"), "'rows' is not a kind of tiling"));
  EXPECT_TRUE(mentions(fault("pointwise splits=2"), "pointwise has no choice 'splits'"));
  for (const char* text : {"pointwise parallel_axes=[0, 1] vector_axis=1", "matmul",
                           "row_reduction reduction_axes=[1] vector_axis=1",
                           "column_reduction parallel_axes=[0] reduction_axes=[1] vector_axis=1",
                           "cpu_row_reduction parallel_axes=[0] reduction_axes=[1] vector_axis=1"})
    EXPECT_TRUE(mentions(fault(text), "the loop does not fit the tiling")) << text;
}

}  // namespace
}  // namespace fw
