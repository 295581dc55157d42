// Makes a plan of a tiling that is given, not chosen.
#include "support/containers.h"
#include "support/error.h"
#include "tiling/gpu/keyed_sum.h"
#include "tiling/gpu/staging.h"
#include "tiling/plan.h"

namespace fw {
namespace {

template <class Found>
Found required(std::optional<Found> found, const Tiling& tiling) {
  if (!found) fail("the loop does not fit the tiling ", to_text(tiling));
  return std::move(*found);
}

bool fits(const Tiling& tiling, const Loop& loop, const Passes& passes, const Target& target) {
  const Mapping& mapping = *as<Mapping>(tiling);
  std::vector<int> axes = mapping.parallel_axes;
  extend(axes, mapping.reduction_axes);
  std::ranges::sort(axes);
  const bool reduces = passes.reduced != 0;
  const bool fits_kind = std::visit(
      Overloaded{
          [&](const RowReduction& own) {
            const auto is_batch = [&](int axis) { return has_axis(passes.batch, axis); };
            return own.is_along_rows() && own.is_persistent() == passes.has_column_reductions &&
                   std::ranges::is_partitioned(own.parallel_axes, is_batch);
          },
          [&](const CpuRowReduction& own) { return own.is_along_rows(); },
          [&](const ColumnReduction& own) { return reduces && !own.is_along_rows(); },
          [&](const CpuColumnReduction& own) { return reduces && !own.is_along_rows(); },
          [&](const LookBackScan&) { return passes.has_scan; },
          [&](const OrderedScatter&) { return passes.has_ordered_scatter; },
          [&](const SortedSum&) { return reduces; }, [&](const Histogram&) { return reduces; },
          [&](const RowTables&) { return reduces; }, [&](const Mapping&) { return !reduces; }},
      tiling);
  const auto* rows = as<RowReduction>(tiling);
  if (passes.has_sort && (rows == nullptr || !rows->resident || rows->unroll > 1)) return false;
  return fits_kind && axes == axes_in(loop.all_axes()) && loop.dot_axes() == 0 &&
         target.is_gpu == (as<GpuMapping>(tiling) != nullptr);
}

}  // namespace

Plan plan_with(Tiling tiling, const Loop& loop, const std::vector<Buffer>& buffers,
               const Target& target) {
  Passes passes;
  if (auto* own = as<MatmulTiling>(tiling)) {
    own->matmul = required(find_matmul(loop, own->is_transposed), tiling);
    own->sides = operand_stacks_of(loop, own->matmul, buffers);
    own->memory = MatmulSharedMemory::of(loop, own->matmul, own->sides, *own);
    passes = own->matmul.passes;
  } else if (auto* on_gpu = as<AttentionTiling>(tiling)) {
    on_gpu->program = required(find_tile_program(loop, buffers), tiling);
    on_gpu->lay_out(loop);
  } else if (auto* on_cpu = as<CpuAttention>(tiling)) {
    on_cpu->program = required(find_tile_program(loop, {}), tiling);
  } else {
    // An ordered scatter's reduction axes follow from its index.
    const bool scatters = std::ranges::any_of(loop.ops, &Op::ordered);
    const AxisSet reduced = scatters ? 0 : set_of(as<Mapping>(tiling)->reduction_axes);
    auto found = find_passes(loop, reduced, overwriting_stores(loop, buffers));
    if (found && !fits(tiling, loop, *found, target)) found.reset();
    passes = required(std::move(found), tiling);
  }
  if (auto* own = as<RowReduction>(tiling)) own->layout = lay_out_tiles(loop, passes, *own);
  if (auto* own = as<SortedSum>(tiling)) own->sum = required(find_keyed_sum(loop, passes), tiling);
  if (auto* own = as<Histogram>(tiling)) own->sum = required(find_keyed_sum(loop, passes), tiling);
  if (auto* own = as<RowTables>(tiling)) own->sum = required(find_keyed_sum(loop, passes), tiling);
  const Estimate estimate = estimate_tiling(Profile(loop, passes, buffers), tiling, target);
  return {loop, std::move(passes), std::move(tiling), estimate};
}

}  // namespace fw
