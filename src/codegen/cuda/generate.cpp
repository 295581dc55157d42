#include "codegen/cuda/generate.h"

#include <cmath>

#include "codegen/cuda/entry_writer.h"
#include "codegen/embedded.h"

namespace fw {
namespace {

// A bound on every intermediate value of the expression.
double magnitude(Expr e) {
  double total = std::abs(static_cast<double>(e.constant_term()));
  for (const Term& term : e.terms()) {
    const Range range = term.monomial->range;
    double part =
        std::max(std::abs(static_cast<double>(range.low)), static_cast<double>(range.high));
    const bool is_variable = term.monomial->kind <= Expr::Kind::Within;
    for (const Expr operand : term.monomial->operands) {
      if (!is_variable) part = std::max(part, magnitude(operand));
    }
    total += std::abs(static_cast<double>(term.coefficient)) * part;
  }
  return total;
}

// The margin covers the positions past the end that the last block computes and discards.
bool fits_32_bits(const Plan& plan) {
  constexpr double kLimit = 0x1p31 - 0x1p24;
  const Loop& loop = plan.loop;
  const double parts = plan.tiling.is_mixed ? plan.tiling.splits : 0;
  return magnitude(loop.points(loop.all_axes())) < kLimit / 2 &&
         parts * magnitude(loop.points(plan.passes.serial)) * 64 < kLimit &&
         std::ranges::all_of(loop.ops, [](const Op& op) { return magnitude(op.index) < kLimit; });
}

}  // namespace

Generated generate_cuda(const Kernel& kernel, const Plan& plan, Linkage linkage) {
  EntryWriter writer(kernel, plan, linkage);
  switch (plan.tiling.kind) {
    case Tiling::Kind::Pointwise: write_pointwise(writer); break;
    case Tiling::Kind::Transpose: write_transpose(writer); break;
    case Tiling::Kind::Scatter: write_ordered_scatter(writer); break;
    default: write_reduction(writer);
  }
  writer.code.text = writer.out.text();
  writer.code.prologue = fits_32_bits(plan) ? kNarrowIndices : kWideIndices;
  return std::move(writer.code);
}

CudaPlatform real_cuda() {
  return {R"(#define FW_INLINE __device__ __forceinline__
#define FW_SHARED __shared__
#define FW_CONSTANT __grid_constant__
#define FW_UNROLL _Pragma("unroll")
#define FW_ROLLED _Pragma("unroll 1")
#define FW_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
)",
          std::string(embedded_file("cuda/prelude/primitives.h"))};
}

std::string cuda_source(const Generated& code, const CudaPlatform& platform) {
  return cat(code.prologue, platform.macros,
             "#define FW_LANES(count) FW_UNROLL for (int l = 0; l < count; ++l)\n",
             embedded_file("prelude/types.h"), platform.primitives,
             embedded_file("cuda/prelude/arithmetic.h"), embedded_file("prelude/fp8.h"),
             embedded_file("prelude/accumulators.h"), embedded_file("cuda/prelude/memory.h"),
             embedded_file("cuda/prelude/cooperation.h"), embedded_file("cuda/prelude/table.h"),
             "\n", code.text);
}

}  // namespace fw
