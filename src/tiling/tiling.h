// A tiling says how a loop's points map onto blocks, threads and vectors.
#pragma once

#include <variant>

#include "support/variants.h"
#include "tiling/attention/tiling.h"
#include "tiling/cpu/tilings.h"
#include "tiling/gpu/tilings.h"
#include "tiling/matmul/tiling.h"

namespace fw {

using Tiling =
    std::variant<GpuPointwise, GpuTranspose, RowReduction, ColumnReduction, LookBackScan,
                 OrderedScatter, SortedSum, Histogram, RowTables, MatmulTiling, AttentionTiling,
                 CpuPointwise, CpuTranspose, CpuRowReduction, CpuColumnReduction, CpuAttention>;

// The text names the kind, and every choice that is not at its default:
//   row_reduction parallel_axes=[0] reduction_axes=[1] vector_axis=1 vector_width=8 resident
std::string to_text(Tiling tiling);
// Reads that text. What follows from the choices, such as a layout, is left to plan_with().
Tiling parse_tiling(std::string_view text, const Loop& loop);

// Gives the report's words for it, which docs/tilings.md lists.
std::string describe(const Tiling& tiling, const Passes& passes);

}  // namespace fw
