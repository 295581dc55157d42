// The tilings of tile programs. docs/attention.md describes them.

#pragma once

#include <cstdint>
#include <vector>

#include "tiling/attention/analysis.h"
#include "tiling/cpu/tilings.h"
#include "tiling/gpu/tilings.h"

namespace fw {

// A warpgroup has so many rows.
inline constexpr int kRowsOfGroup = 64;

// An operand's tile in shared memory: swizzled panels, each with a part of every line.
struct SharedTile {
  int lines;
  int width;
  int panel_bytes;
  int bytes;
  int offset = 0;  // It lies here within its stage.
};

// One warp fetches into two rings of stages, and warpgroups multiply. One ring has what a work item
// keeps, and the other what each step takes.
struct AttentionTiling : GpuMapping {
  bool uses_wgmma = false;  // TMA then fetches. Otherwise cp.async does, for mma.sync.
  int warpgroups = 1;
  int tile_columns = 0;
  int item_stages = 1;
  int step_stages = 2;
  bool overlaps = false;     // A step's dots run while the next step's scores are mapped.
  bool takes_turns = false;  // Warpgroups start their products in turn, and so stay out of phase.
  int most_blocks = 0;
  int batch_section = 1;  // So many points of the batch are worked on together, to stay in L2.

  TileProgram program = {};
  std::vector<SharedTile> tiles = {};  // Each operand has one.
  int item_bytes = 0;
  int step_bytes = 0;

  [[nodiscard]] int tile_rows() const { return warpgroups * kRowsOfGroup; }
  // A step's column values lie apart from its tiles, with 8 bytes for each.
  [[nodiscard]] int column_bytes() const {
    return 8 * tile_columns * static_cast<int>(program.column_values.size());
  }
  [[nodiscard]] int64_t shared_bytes() const;
  // With setmaxnreg, the warp that fetches is in a warpgroup that gives up its registers.
  [[nodiscard]] bool moves_registers() const { return uses_wgmma && warpgroups > 1; }
  // Gives the registers that a thread of a warpgroup can have.
  [[nodiscard]] int registers() const;
  // Fills in what follows from the choices.
  void lay_out(const Loop& loop);
};

// A thread takes a few vectors of rows, and walks the columns in tiles that stay in its L1.
struct CpuAttention : CpuMapping {
  int tile_columns = 0;
  TileProgram program = {};

  [[nodiscard]] int tile_rows() const { return vector_width * unroll; }
};

// Gives the columns of accumulators that a head of this width takes.
int padded_width(Expr width);

}  // namespace fw
