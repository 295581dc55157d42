#include "codegen/cuda/generate.h"

#include "codegen/cuda/entry_writer.h"
#include "codegen/embedded.h"
#include "symbolic/magnitude.h"

namespace fw {
namespace {

// The margin covers the positions past the end that the last block computes and discards.
bool fits_32_bits(const Kernel& kernel, const Plan& plan, const EntryWriter& writer) {
  constexpr double kLimit = 0x1p31 - 0x1p24;
  const Loop& loop = plan.loop;
  const AxisSet reduced = loop.dot_axes() != 0 ? loop.dot_axes() : plan.passes.reduced;
  const bool walks_apart = loop.dot_axes() != 0 || as<SortedSum>(plan.tiling) != nullptr ||
                           as<Histogram>(plan.tiling) != nullptr ||
                           as<RowTables>(plan.tiling) != nullptr;
  const Expr walked =
      loop.is_tile_program() ? max(loop.extents[kRowAxis], loop.extents[kColumnAxis]) *
                                   loop.points(loop.all_axes() & ~first_axes(kFirstBatchAxis))
      : walks_apart ? max(loop.points(reduced), loop.points(loop.all_axes() & ~reduced))
                    : loop.points(loop.all_axes());
  const auto fits = [&](const Op& op) {
    return magnitude(op.index) < kLimit && (!op.is(OpKind::Load) || op.index->axes == 0 ||
                                            magnitude(kernel.reach(op.buffer)) < kLimit);
  };
  return magnitude(walked) < kLimit / 2 && magnitude(writer.code.workspace_bytes) < kLimit &&
         writer.body.largest_index() <= INT32_MAX && std::ranges::all_of(loop.ops, fits);
}

}  // namespace

Generated generate_cuda(const Kernel& kernel, const Plan& plan, Linkage linkage) {
  EntryWriter writer(kernel, plan, linkage);
  std::visit(Overloaded{[](const CpuMapping&) { bug("a GPU kernel has a tiling for a CPU"); },
                        [&](const std::derived_from<GpuMapping> auto& tiling) {
                          write_kernel(writer, tiling);
                        }},
             plan.tiling);
  writer.code.text = writer.out.text();
  writer.code.prologue = fits_32_bits(kernel, plan, writer) ? kNarrowIndices : kWideIndices;
  return std::move(writer.code);
}

CudaPreludes real_cuda() {
  return {R"(#define FW_INLINE __device__ __forceinline__
#define FW_SHARED __shared__
#define FW_CONSTANT __grid_constant__
#define FW_UNROLL _Pragma("unroll")
#define FW_ROLLED _Pragma("unroll 1")
#define FW_FUNCTION extern "C" __device__
#define FW_KEEP_WHOLE(constraint, value) asm("" : constraint(value))
#define FW_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
)",
          std::string(embedded_file("cuda/prelude/primitives.h")),
          std::string(embedded_file("cuda/prelude/matmul_primitives.h"))};
}

std::string cuda_source(const Generated& code, const CudaPreludes& preludes) {
  const auto prelude_if_used = [&](std::string_view name, std::string_view file) {
    const bool is_used = code.text.find(cat("fw::", name, "<")) != std::string::npos;
    return is_used ? embedded_file(cat("cuda/prelude/", file)) : std::string_view();
  };
  const std::string_view tiles = prelude_if_used("Rings", "tile_program.h");
  const bool multiplies = !tiles.empty() || code.text.find("fw::f32 acc[") != std::string::npos;
  return cat(code.prologue, preludes.macros,
             "#define FW_ELEMENTS(count) FW_UNROLL for (int e = 0; e < count; ++e)\n",
             embedded_file("prelude/types.h"), preludes.primitives,
             embedded_file("cuda/prelude/arithmetic.h"), embedded_file("prelude/fp8.h"),
             embedded_file("prelude/accumulators.h"), embedded_file("cuda/prelude/memory.h"),
             embedded_file("cuda/prelude/unaligned.h"), prelude_if_used("origin_of", "staging.h"),
             embedded_file("cuda/prelude/batches.h"), embedded_file("cuda/prelude/cooperation.h"),
             prelude_if_used("SortPass", "sorting.h"), prelude_if_used("Histogram", "histogram.h"),
             prelude_if_used("look_back", "look_back.h"), prelude_if_used("Table", "table.h"),
             prelude_if_used("copy_ranges", "copy.h"), prelude_if_used("sort_row", "bitonic.h"),
             prelude_if_used("RowGroups", "row_groups.h"),
             multiplies
                 ? cat(preludes.matmul_primitives, embedded_file("cuda/prelude/packed_halves.h"),
                       embedded_file("cuda/prelude/matmul.h"))
                 : "",
             tiles, "\n", code.text);
}

}  // namespace fw
