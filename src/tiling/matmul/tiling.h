// The tiling of a matmul on tensor cores. docs/products.md describes it.
#pragma once

#include "tiling/gpu/tilings.h"
#include "tiling/matmul/operands.h"

namespace fw {

// How a matmul's tiles map onto blocks and warps.
struct MatmulShape {
  // A persistent block has a TMA warp, wgmma warpgroups and epilogue warps. Otherwise all its warps
  // run a multistage pipeline of cp.async and mma.sync.
  bool is_warp_specialized = false;
  bool is_transposed = false;  // The second operand of each dot is the left one.
  int tile_m = 0;              // Each dot has a tile of this size.
  int tile_n = 0;
  int tile_k = 0;
  int stages = 0;
  int warps_m = 1;  // These count only the warps that multiply.
  int warps_n = 1;
  // If it is set, the right operand is streamed: so many warps share K, and load their own
  // fragments.
  int warps_k = 0;
  bool keeps_left = false;  // A streaming block first computes the left operand into shared memory.
  int splits = 1;           // With split-K, a second launch sums the parts and runs the epilogue.
  int raster_group = 1;     // So many rows of tiles are walked column by column.
  int most_blocks = 0;      // A warp-specialised kernel has at most so many.
  bool rounds_tile = false;  // Accumulators reach the epilogue as halves.

  [[nodiscard]] bool is_streamed() const { return warps_k > 0; }
  [[nodiscard]] int warps() const { return is_streamed() ? warps_k : warps_m * warps_n; }
  // Counts the elements of K that a lane of a streamed matmul takes at a time.
  [[nodiscard]] int lane_depth() const { return tile_k / (4 * stages * warps_k); }
};

// Where the stages and the result tile lie in shared memory. Pitches count elements.
struct MatmulSharedMemory {
  static MatmulSharedMemory of(const Loop& loop, const Matmul& matmul,
                               const std::array<OperandStack, 2>& sides, const MatmulShape& shape);

  [[nodiscard]] int stage_bytes() const { return side_bytes[0] + side_bytes[1]; }
  [[nodiscard]] int64_t bytes(const MatmulShape& shape) const;
  [[nodiscard]] int64_t start_of_table(const MatmulShape& shape) const {
    return bytes(shape) - table_bytes;
  }

  std::array<int, 2> lines = {};  // These are M and N of all dots' tiles together.
  std::array<int, 2> pitches = {};
  // A streamed matmul has one stage, with the left operand if it keeps that.
  std::array<int, 2> side_bytes = {};
  std::array<bool, 2> is_swizzled =
      {};  // In a multistage kernel, an XOR takes the place of padding.
  DType result_type = DType::F32;
  int result_pitch = 0;
  int result_bytes = 0;
  int table_bytes = 0;  // The table of the groups of rows comes last.
};

// Its threads and vectors are those of the epilogue.
struct MatmulTiling : GpuMapping, MatmulShape {
  Matmul matmul = {};
  std::array<OperandStack, 2> sides = {};
  MatmulSharedMemory memory = {};
};

}  // namespace fw
