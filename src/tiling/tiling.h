// A tiling says how a loop's points map onto blocks, threads and vectors.
#pragma once

#include <variant>

#include "tiling/cpu/tilings.h"
#include "tiling/gpu/tilings.h"
#include "tiling/matmul/tiling.h"

namespace fw {

using Tiling = std::variant<GpuPointwise, GpuTranspose, RowReduction, ColumnReduction, LookBackScan,
                            OrderedScatter, SortedSum, Histogram, MatmulTiling, CpuPointwise,
                            CpuTranspose, CpuRowReduction, CpuColumnReduction>;

// Gives the tiling if it is a Kind or derives from one, and else null.
template <class Kind, class AnyTiling>
auto* as(AnyTiling& tiling) {
  using Result = std::conditional_t<std::is_const_v<AnyTiling>, const Kind, Kind>;
  return std::visit(
      []<class Own>(Own& own) -> Result* {
        if constexpr (std::is_base_of_v<Kind, Own>) return &own;
        return nullptr;
      },
      tiling);
}

// The text names the kind, and every choice that is not at its default:
//   row_reduction parallel_axes=[0] reduction_axes=[1] vector_axis=1 vector_width=8 resident
std::string to_text(Tiling tiling);
// Reads that text. What follows from the choices, such as a layout, is left to plan_with().
Tiling parse_tiling(std::string_view text, const Loop& loop);

// Gives the report's words for it, which docs/tilings.md lists.
std::string describe(const Tiling& tiling, const Passes& passes);

}  // namespace fw
