// The report's words for a tiling.
#include "support/text.h"
#include "tiling/tiling.h"

namespace fw {
namespace {

std::string parts(int splits) { return splits > 1 ? cat(", ", splits, " parts") : ""; }

std::string_view only_if(bool holds, std::string_view words) { return holds ? words : ""; }

std::string tile_words(const Mapping& tiling) {
  return tiling.register_tile > 0 ? cat(", register tiles of ", tiling.register_tile) : "";
}

std::string head(std::string_view kind, const GpuMapping& tiling, bool resident = false) {
  return cat(kind, ", ", tiling.vector_width, " lanes x ", tiling.unroll, ", ",
             tiling.parallel_threads, " x ", tiling.reduction_threads, " threads",
             tile_words(tiling), only_if(resident, ", in registers"),
             only_if(tiling.shift != 0, ", shifted to align"));
}

std::string cpu_words(std::string_view kind, const CpuMapping& tiling,
                      const std::string& own = "") {
  return cat(kind, ", ", tiling.vector_width, " lanes", tile_words(tiling), own,
             only_if(!tiling.fetched_ahead.empty(), ", prefetched"),
             only_if(!tiling.streamed.empty(), ", streamed out"));
}

}  // namespace

std::string describe(const Tiling& tiling, const Passes& passes) {
  const std::string_view rows = passes.has_column_reductions ? "rows and columns" : "row";
  const Overloaded words{
      [](const GpuPointwise& t) {
        const int strip = t.strip_vectors * t.vector_width;
        return head("pointwise", t) + (strip > 0 ? cat(", strips of ", strip) : "");
      },
      [](const GpuTranspose& t) { return cat(head("transpose", t), ", tiles of ", t.tile_size); },
      [&](const RowReduction& t) {
        return cat(head(rows, t, t.resident),
                   t.staged.empty() ? "" : cat(", ", t.rows_per_block(), " rows staged"),
                   t.cluster > 1 ? cat(", clusters of ", t.cluster) : "",
                   only_if(t.prefetches, ", prefetched"),
                   parts(std::max(t.splits, t.persistent_teams)),
                   only_if(passes.batch != 0, ", in batches"));
      },
      [](const ColumnReduction& t) { return head("column", t, t.resident) + parts(t.splits); },
      [](const LookBackScan& t) {
        return head(t.is_along_rows() ? "row" : "column", t, true) + ", chained";
      },
      [](const OrderedScatter& t) { return head("scatter", t) + parts(t.splits); },
      [](const SortedSum& t) {
        return cat(head("keyed sum", t), ", sorted in ", t.sort_passes, " x ", t.sort_bins,
                   " bins");
      },
      [](const Histogram& t) {
        return cat(head("tally", t), ", strips of ", t.columns_per_block, parts(t.splits));
      },
      [](const RowTables& t) { return head("tables", t); },
      [](const MatmulTiling& t) {
        return cat(
            "product, ", t.tile_m, " x ", t.tile_n, " x ", t.tile_k, " in ", t.stages, " stages, ",
            t.is_streamed()
                ? cat("streamed by ", t.warps_k, " warps", only_if(t.keeps_left, ", rows kept"))
            : t.is_warp_specialized ? "pipelined"
                                    : cat(t.warps_m, " x ", t.warps_n, " warps"),
            ", ", t.vector_width, " lanes x ", t.unroll, only_if(t.is_transposed, ", transposed"),
            only_if(t.is_warp_specialized && t.tile_k == kSwizzledLineBytes, ", FP8"),
            only_if(t.matmul.has_ragged_rows, ", groups of rows"),
            only_if(t.matmul.has_ragged_depth(), ", groups along K"), parts(t.splits));
      },
      [](const AttentionTiling& t) {
        return cat("attention, ", t.tile_rows(), " x ", t.tile_columns, " in ", t.step_stages,
                   " stages, ", t.uses_wgmma ? "wgmma" : "mma.sync",
                   only_if(t.overlaps, ", overlapped"),
                   only_if(t.program.is_live != kNone, ", skips blocks"));
      },
      [](const CpuAttention& t) {
        return cpu_words("attention", t,
                         cat(", ", t.tile_rows(), " x ", t.tile_columns,
                             only_if(t.program.is_live != kNone, ", skips blocks")));
      },
      [](const CpuPointwise& t) { return cpu_words("pointwise", t); },
      [](const CpuTranspose& t) {
        return cpu_words("transpose", t, cat(", tiles of ", t.tile_size));
      },
      [&](const CpuRowReduction& t) {
        return cpu_words(rows, t,
                         cat(only_if(t.resident, ", kept in the cache"),
                             only_if(t.kept_in_output != kNone, ", parked in the result"))) +
               parts(t.splits);
      },
      [](const CpuColumnReduction& t) { return cpu_words("column", t) + parts(t.splits); }};
  return std::visit(words, tiling);
}

}  // namespace fw
