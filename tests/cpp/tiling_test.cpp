#include "text_ir.h"
#include "tiling/plan.h"

namespace fw {
namespace {

// Sums a bf16 matrix along one axis, and keeps the other.
Plan plan_for_sum(int64_t rows, int64_t columns, int axis, const Target& target) {
  const std::string device = target.is_gpu ? "cuda0" : "cpu";
  const std::string kept = cat("i", 1 - axis);
  const Program program = parse_and_verify(
      cat("buffer b0 bf16[", rows, ", ", columns, "] ", device, "\n", "buffer b1 f32[",
          axis == 0 ? columns : rows, "] ", device, "\n", "input (b0)\n", "loop ", device,
          " (i0 < ", rows, ", i1 < ", columns, ") {\n", "%0 = load bf16 b0[", columns,
          "*i0 + i1]\n", "%1 = cast f32 %0\n", "%2 = reduce.sum f32 %1 over i", axis, "\n",
          "store f32 b1[", kept, "] %2 over ", kept, "\n}"));
  return plan_kernel(*program.nodes[0].loop(), program.buffers, target).value();
}

TEST(GpuTiling, RowsTakeSixteenBytesAtATime) {
  const auto tiling = std::get<RowReduction>(plan_for_sum(32768, 4096, 1, Target::h100()).tiling);
  EXPECT_EQ(tiling.vector_width, 8);
  EXPECT_EQ(tiling.splits, 1);
}

TEST(GpuTiling, RowsOfOddLengthAreShiftedToStayWide) {
  const auto tiling = std::get<RowReduction>(plan_for_sum(8192, 50257, 1, Target::h100()).tiling);
  EXPECT_EQ(tiling.vector_width, 8);
  EXPECT_NE(tiling.shift, Expr(0));
}

TEST(GpuTiling, TallColumnsAreSplitToFillTheDevice) {
  const auto tiling =
      std::get<ColumnReduction>(plan_for_sum(262144, 1024, 0, Target::h100()).tiling);
  EXPECT_GE(tiling.splits * 1024 / tiling.vector_width / tiling.parallel_threads,
            Target::h100().sms);
}

TEST(GpuTiling, ALargeSumCostsAboutItsBytes) {
  const Estimate estimate = plan_for_sum(32768, 4096, 1, Target::h100()).estimate;
  EXPECT_NEAR(estimate.bytes, 32768 * 4096 * 2, 1e6);
  EXPECT_NEAR(estimate.ns, estimate.bytes / Target::h100().bytes_per_ns, 0.25 * estimate.ns);
}

// A matmul of bf16 matrices, whose result is stored as it is.
Program matmul_of(int64_t rows, int64_t columns, int64_t k) {
  return parse_and_verify(cat(
      "buffer b0 bf16[", rows, ", ", k, "] cuda0\n", "buffer b1 bf16[", columns, ", ", k,
      "] cuda0\n", "buffer b2 bf16[", rows, ", ", columns, "] cuda0\n", "input (b0, b1)\n",
      "loop cuda0 (i0 < ", rows, ", i1 < ", columns, ", i2 < ", k, ") {\n", "%0 = load bf16 b0[", k,
      "*i0 + i2]\n", "%1 = load bf16 b1[", k, "*i1 + i2]\n", "%2 = dot.sum f32 %0 %1 over i2\n",
      "%3 = cast bf16 %2\n", "store bf16 b2[", columns, "*i0 + i1] %3 over i0 i1\n}"));
}

MatmulTiling tiling_of(const Program& program, const Target& target) {
  return std::get<MatmulTiling>(
      plan_kernel(*program.nodes[0].loop(), program.buffers, target).value().tiling);
}

TEST(MatmulTiling, OnlyAlignedMatricesOnHopperAreWarpSpecialized) {
  const MatmulTiling square = tiling_of(matmul_of(4096, 4096, 4096), Target::h100());
  EXPECT_TRUE(square.is_warp_specialized);
  EXPECT_EQ(square.tile_m * square.tile_n, 128 * 256);
  EXPECT_FALSE(tiling_of(matmul_of(4096, 4096, 4095), Target::h100()).is_warp_specialized);
  EXPECT_FALSE(tiling_of(matmul_of(4096, 4096, 4096), Target::card("a100")).is_warp_specialized);
}

TEST(MatmulTiling, LongKWithFewTilesUsesSplitK) {
  EXPECT_GT(tiling_of(matmul_of(512, 512, 65536), Target::h100()).splits, 1);
  EXPECT_EQ(tiling_of(matmul_of(65536, 512, 512), Target::h100()).splits, 1);
}

TEST(CpuTiling, VectorsFillTheRegisters) {
  for (const int bytes : {16, 32, 64}) {
    const Plan plan = plan_for_sum(512, 512, 1, Target::cpu(2, bytes));
    EXPECT_EQ(std::get<CpuRowReduction>(plan.tiling).vector_width, bytes / 4);
  }
}

TEST(CpuTiling, OneLongRowIsSharedAmongThreads) {
  const Plan plan = plan_for_sum(2, 1 << 24, 1, Target::cpu(8, 32));
  EXPECT_GE(std::get<CpuRowReduction>(plan.tiling).splits, 8);
}

}  // namespace
}  // namespace fw
