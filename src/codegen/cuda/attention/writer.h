#pragma once

#include <string>

#include "codegen/cuda/entry_writer.h"

namespace fw {

// A work item, or one of its steps.
struct TilePlace {
  Point point;  // The coordinates of its batch axes are set.
  Expr row_tile = {};
  Expr column_tile = {};
};

// What both roles of a tile program's warps need. In their code, `items` and `steps` are the rings.
struct AttentionWriter {
  AttentionWriter(EntryWriter& writer, const AttentionTiling& tiling)
      : w(writer), out(writer.out), loop(writer.loop), tiling(tiling), program(tiling.program) {}

  [[nodiscard]] Expr row_tiles() const {
    return ceil_div(loop.extents[kRowAxis], tiling.tile_rows());
  }
  [[nodiscard]] Expr column_tiles() const {
    return ceil_div(loop.extents[kColumnAxis], tiling.tile_columns);
  }
  [[nodiscard]] Expr items() const;
  [[nodiscard]] Expr steps() const;
  // Items differ in length under a mask, so blocks then take them from a counter.
  [[nodiscard]] bool takes_tickets() const {
    return program.is_live != kNone && !is_nonnegative(tiling.most_blocks - items());
  }
  [[nodiscard]] bool has_ragged_columns() const {
    return !is_multiple(loop.extents[kColumnAxis], tiling.tile_columns);
  }
  // Tells whether some tiles need a mask, or a guard against the last column.
  [[nodiscard]] bool has_masked_tiles() const {
    return !program.shortcuts.empty() || has_ragged_columns();
  }

  [[nodiscard]] TilePlace locate_item(Point root, Expr item);
  [[nodiscard]] TilePlace locate_step(TilePlace item, const std::string& step);
  // Gives the tile of an operand, in the stage at the address `stage`.
  [[nodiscard]] std::string tile_of(ValueId load, std::string_view stage) const;
  // Gives the address of the column value number `place` in the current step.
  [[nodiscard]] std::string column_values(int place) const;

  EntryWriter& w;
  Writer& out;
  const Loop& loop;
  const AttentionTiling& tiling;
  const TileProgram& program;
};

void write_fetching_warp(AttentionWriter& writer, const Point& root);
void write_warpgroups(AttentionWriter& writer, const Point& root);

}  // namespace fw
