#pragma once

#include <string>

#include "ir/program.h"
#include "tiling/passes.h"
#include "tiling/target.h"

namespace fw {

// On a CPU a long sum is made of short ones, so that its rounding error grows slowly.
inline constexpr int kRowsPerPartialSum = 256;

// How a loop's points map onto threads and vectors.
struct Tiling {
  enum class Kind : uint8_t {
    Pointwise,
    Transpose,  // Pointwise, with the `staged` loads passing through a tile.
    Row,        // The lanes of a vector lie along a serial axis.
    Column,     // They lie along a kept axis, and each has an accumulator of its own.
    Scatter,    // On a GPU, each warp owns some targets and applies their updates in order.
  };

  Kind kind = Kind::Pointwise;
  // Outermost first. The lane axis is the last of its list.
  std::vector<int> kept;
  std::vector<int> serial;
  int lane_axis = kNone;
  int lanes = 1;
  // Vectors start this far before a multiple of `lanes`, which aligns rows of odd length.
  Expr shift;
  // GPU: vectors that a thread has in flight. CPU: vectors in one piece of the lane axis.
  int unroll = 1;
  int kept_threads = 1;
  int serial_threads = 1;
  int splits = 1;           // Parts of the serial axes. A second launch merges their results.
  int blocks_per_unit = 0;  // If set, the compiler must leave registers for this many blocks.
  bool resident = false;    // Values outlive their pass: in registers, or on a CPU's stack.
  bool is_mixed = false;    // A Row with crosswise reductions. Its `splits` are parts of the rows.
  bool prefetches = false;  // Such a block asks for its next rows early.
  int piece_vectors = 0;    // GPU: the lane axis, if it is a piece, is padded to this many.
  int tile_axis = kNone;
  int tile_lanes = 1;
  int tile_size = 0;
  std::vector<ValueId> staged;

  bool operator==(const Tiling&) const = default;
  [[nodiscard]] int threads() const { return kept_threads * serial_threads; }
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

std::string describe(const Tiling& tiling, const Target& target);

}  // namespace fw
