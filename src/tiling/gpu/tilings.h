// The kinds of GPU tiling, but for matmuls. docs/tilings.md describes them.
#pragma once

#include "tiling/mapping.h"

namespace fw {

// How a block's threads share the vectors.
struct GpuMapping : Mapping {
  int parallel_threads = 1;
  int reduction_threads = 1;
  int blocks_per_sm = 0;  // If set, __launch_bounds__ asks for this occupancy.
  bool uses_pdl = false;  // The kernel is short, so its launch overlaps the end of the one before.
  bool descends = false;  // The last block starts first.

  [[nodiscard]] int threads() const { return parallel_threads * reduction_threads; }
};

struct GpuPointwise : GpuMapping {
  // If set, all rows finish so much of the vector axis first, which keeps shared loads in L2.
  int strip_vectors = 0;
};

struct GpuTranspose : GpuMapping, Transposition {
  int tile_vector_width = 1;  // The staged loads have this width.
};

struct GpuReduction : GpuMapping {
  int splits = 1;         // So many blocks share a reduction, and a second launch merges them.
  int cluster = 1;        // So many blocks share it through distributed shared memory.
  int rounds = 1;         // A block has so many rows for each of its parallel threads.
  bool resident = false;  // One trip covers the reduction, so values stay in registers.

  [[nodiscard]] int rows_per_block() const { return parallel_threads * rounds; }
};

struct ColumnReduction : GpuReduction {};

// The span of one buffer that some accesses touch in consecutive rows, as shared memory holds it.
struct RowTile {
  BufferId buffer;
  int element_size;
  bool is_store;
  bool is_sliced;  // Each block of a cluster holds only its own slice of the row.
  Expr start;      // A row starts here, in terms of the parallel axes.
  Expr length;
  Expr pitch;
  std::vector<ValueId> accesses;
  // The tile lies here in shared memory, twice in a row if it is double-buffered.
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct RowTiles {
  std::vector<RowTile> tiles = {};
  int64_t bytes = 0;
};

struct RowReduction : GpuReduction {
  std::vector<ValueId> staged = {};  // These accesses pass through row tiles.
  int rounds_in_flight = 1;
  bool spreads_rows = false;  // A warp's rows lie reduction_threads apart, to avoid bank conflicts.
  bool reloads = false;       // Though resident, each pass reads its tiles anew.
  // If set, the kernel also reduces columns: so many persistent blocks, or clusters, take rows in
  // turn and keep column accumulators, which a second launch merges. With batched columns, each
  // batch has an equal share of the teams, and at least one.
  int persistent_teams = 0;
  bool prefetches = false;  // A persistent block prefetches its next rows into L2.

  RowTiles layout = {};

  [[nodiscard]] bool is_persistent() const { return persistent_teams > 0; }
};

// Each block scans one tile in registers, and finds its prefix by decoupled look-back.
struct LookBackScan : GpuMapping {};

// Each warp owns some targets of a scatter, and applies their updates in order.
struct OrderedScatter : GpuMapping {
  int splits = 1;  // So many blocks share out the targets.
};

// A loop whose reductions all have the form sum(key == row ? term : 0), as an embedding's gradient
// has. Only the row varies along the row axes, so there is no need to try every row.
struct KeyedSum {
  ValueId key = kNone;
  ValueId match = kNone;  // This is key == row.
  std::vector<int> row_axes = {};
  std::vector<int> column_axes = {};
  std::vector<ValueId> asserts = {};  // These vary as the key does.
  bool has_own_keys = false;  // The key varies along the columns too, as a gather's index does.
};

// A keyed sum as a stable radix sort of its terms' positions, and then a segmented sum.
struct SortedSum : GpuMapping {
  static constexpr int kPlacingWarps = 8;

  int sort_passes = 0;
  int sort_bins = 0;
  int sort_blocks = 0;
  int run_length = 0;  // Long rows are first summed in runs of so many terms.

  KeyedSum sum = {};
};

// A keyed sum with few rows, as a histogram that each block keeps in shared memory.
struct Histogram : GpuMapping {
  int splits = 1;
  int columns_per_block = 0;  // They are the first elements of a vector, if there is one.
  int copies = 1;             // Each row has so many sums.

  KeyedSum sum = {};

  // This is the size of the prelude's Histogram.
  [[nodiscard]] int64_t bytes(int64_t rows) const {
    return 4 * (rows * copies + 1) * columns_per_block;
  }
};

// A keyed sum whose columns have their own keys. Each warp sums one column in shared memory.
struct RowTables : GpuMapping {
  KeyedSum sum = {};

  // Gives the cells of one table. A last vector may stick out of its rows.
  [[nodiscard]] int64_t pitch(int64_t rows) const { return (rows + 2 * vector_width + 3) / 4 * 4; }
};

}  // namespace fw
