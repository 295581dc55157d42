#pragma once

#include <string>

#include "ir/program.h"
#include "tiling/analysis/passes.h"
#include "tiling/target.h"

namespace fw {

// On a CPU a long sum is made of short ones, so that its rounding error grows slowly.
inline constexpr int kRowsPerPartialSum = 256;

// A stable radix sort of the positions of a keyed sum's terms.
struct SortPlan {
  static constexpr int kPlacingWarps = 8;
  int passes = 0;
  int bins = 0;
  int blocks = 0;

  bool operator==(const SortPlan&) const = default;
};

// How the tiles of a matrix product map onto blocks and warps.
struct MatmulTiling {
  // Hopper: a block stays for many tiles, the copy engine feeds it, and warps of their own finish
  // each result while the next is being summed.
  bool is_warp_specialized = false;
  bool is_transposed = false;  // The second factor of each dot is the left one.
  int tile_m = 0;
  int tile_n = 0;
  int tile_k = 0;  // Of one step.
  int stages = 0;
  int warps_m = 1;  // Of those that multiply.
  int warps_n = 1;
  int raster_group = 1;      // So many rows of tiles are walked column by column.
  int most_blocks = 0;       // Of a pipeline.
  bool rounds_tile = false;  // Results reach the epilogue as halves.

  bool operator==(const MatmulTiling&) const = default;
  [[nodiscard]] int warps() const { return warps_m * warps_n; }
};

// How a loop's points map onto threads and vectors.
struct Tiling {
  enum class Kind : uint8_t {
    Pointwise,
    Transpose,  // Pointwise, with the `staged` loads passing through a tile.
    Row,        // The lanes of a vector lie along a serial axis.
    Column,     // They lie along a kept axis, and each has an accumulator of its own.
    Scatter,    // On a GPU, each warp owns some targets and applies their updates in order.
    Keyed,      // On a GPU, a Column that visits only the terms of a keyed sum that count.
    Histogram,  // The same for few rows, whose sums a block keeps in shared memory.
    Matmul,     // On a GPU's matrix units. The threads and lanes are those of the epilogue.
  };

  Kind kind = Kind::Pointwise;
  // Outermost first. The lane axis is the last of its list.
  std::vector<int> parallel_axes;
  std::vector<int> reduction_axes;
  int vector_axis = kNone;
  int vector_width = 1;
  // Vectors start this far before a multiple of `vector_width`, which aligns rows of odd length.
  Expr shift;
  // GPU rows: vectors cover only the inside of the lane axis, and single lanes take both ends.
  bool peels = false;
  // GPU: vectors that a thread has in flight. CPU: vectors in one piece of the lane axis.
  int unroll = 1;
  int parallel_threads = 1;
  int reduction_threads = 1;
  int splits = 1;           // Parts of the serial axes. A second launch merges their results.
  int blocks_per_sm = 0;    // If set, the compiler must leave registers for this many blocks.
  bool resident = false;    // Values outlive their pass: in registers, or in a CPU's cache.
  bool is_mixed = false;    // A Row with crosswise reductions. Its `splits` are parts of the rows.
  bool prefetches = false;  // Such a block asks for its next rows early.
  int subrow_vectors = 0;   // GPU: the lane axis, if it is a piece, is padded to this many.
  int tile_axis = kNone;
  int tile_vector_width = 1;
  int tile_size = 0;
  std::vector<ValueId> staged;  // Accesses that pass through a tile.
  int rounds = 1;               // GPU: a tile holds this many rows for each of the kept threads.
  int rounds_in_flight = 1;
  bool spreads_rows = false;  // GPU: the rows of a warp lie reduction_threads apart in their tile.
  int cluster = 1;            // GPU: the blocks that share a row.
  bool reloads = false;       // Though resident, each pass reads its tiles anew.
  bool is_chained = false;    // GPU: each block scans one tile, and passes its total on.
  bool uses_pdl = false;      // GPU: it is short, so its launch overlaps the end of the one before.
  SortPlan sort;
  MatmulTiling matmul;
  int columns_per_block = 0;  // Tally: of one block. They are the first lanes of a vector, if any.
  int copies = 1;             // Tally: the sums that each row has.
  int run_length = 0;         // Keyed: so many terms of a row are added up ahead.
  int strip_vectors = 0;      // GPU: if set, all rows finish this much of the lane axis first.
  int chains = 1;  // CPU rows: accumulators that take turns, so that none waits for itself.
  std::vector<ValueId> streamed;  // CPU: stores that bypass the cache.
  // CPU: a resident value that waits where the store `output_store` will put a result, unless that
  // store bypasses the cache.
  ValueId kept_in_output = kNone;
  ValueId output_store = kNone;
  // CPU: loads whose data is asked for early, so many steps along an axis and in this pass.
  std::vector<ValueId> fetched_ahead;
  int ahead_axis = kNone;
  int ahead_steps = 0;
  int ahead_pass = 0;
  int near_steps = 0;  // If set, a row outgrows the first-level cache and is fetched into it too.

  bool operator==(const Tiling&) const = default;
  [[nodiscard]] int threads() const { return parallel_threads * reduction_threads; }
  [[nodiscard]] int tile_rows() const { return parallel_threads * rounds; }
  [[nodiscard]] bool has_row_tiles() const { return kind == Kind::Row && !staged.empty(); }
  // The parts that one row or column is split into.
  [[nodiscard]] int serial_parts() const { return is_mixed ? 1 : splits; }
};

struct Estimate {
  double ns = 0;
  double bytes = 0;          // To and from main memory.
  double arithmetic_ns = 0;  // For the values that vary, if nothing else took time.
  bool spills = false;
};

struct Plan {
  Loop loop;  // In the form that is emitted.
  Passes passes;
  Tiling tiling;
  Estimate estimate;
};

// Whether any tiling covers the loop. That depends on its structure alone, never on symbols.
bool has_tiling(const Loop& loop);

// The plan with the lowest estimate. Symbols are taken to be at most their hints only where their
// ranges say so.
std::optional<Plan> plan_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target);

// The plans that come close to it, itself first. With `same_bits`, only those that combine values
// in its order.
std::vector<Plan> close_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                              const Target& target, bool same_bits);

// The cost of `loop` when each symbol has its hint as its value.
std::optional<Estimate> estimate_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                        const Target& target);

// How many vectors cover `axes`, the lane axis perhaps among them.
Expr vector_count(const Loop& loop, const Tiling& tiling, const std::vector<int>& axes);

// How many elements of the lane axis a tiling that peels leaves to single lanes.
Expr peeled_elements(const Loop& loop, const Tiling& tiling);

std::string describe(const Tiling& tiling, const Target& target);

}  // namespace fw
