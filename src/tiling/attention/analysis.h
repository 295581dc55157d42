#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"
#include "ir/tile_program.h"

namespace fw {

// A load that passes through shared memory. Element (line, i) lies at start + line * pitch + i *
// step.
struct TileOperand {
  ValueId load;
  int line_axis;
  int inner_axis;  // It is a head axis, unless the load is one of scores, such as a bias.
  Expr start;
  Expr pitch;
  Expr step;
  bool is_streamed;  // Each step has another tile of it.
  bool is_aligned;   // Its lines are made of aligned vectors.
  bool is_only_for_masked_tiles = false;

  [[nodiscard]] bool is_multiplied() const { return has_axis(kHeadAxes, inner_axis); }
};

// A tile program as a kernel runs it. A *work item* is some rows at one point of the parallel axes.
// It takes a *step* for each tile of the streamed axes, and then runs its final effects.
struct TileProgram {
  std::vector<int> batch_axes;  // They are parallel.
  std::vector<int> outer_axes;  // These batch axes are streamed.
  bool streams_columns = true;

  std::vector<TileOperand> operands;
  std::vector<TileOperand> unaligned_biases;  // Each is worth an aligned copy.
  std::vector<ValueId> scores;
  // What is carried from step to step.
  std::vector<ValueId> dots;
  std::vector<ValueId> row_reductions;
  std::vector<ValueId> tile_sums;

  // If `peak` is set, the softmax is online: all else that is carried is linear in `exponential`,
  // and is rescaled when the peak rises.
  ValueId exponential = kNone;
  ValueId peak = kNone;

  ValueId is_live = kNone;   // A block for which this is false is skipped.
  ValueId is_whole = kNone;  // This is the condition of all shortcuts.
  std::vector<ValueId> shortcuts;
  // These load, and vary along the columns but not the rows. They are computed once for all rows.
  std::vector<ValueId> column_values;
  std::vector<ValueId> step_effects;
  std::vector<ValueId> final_effects;

  [[nodiscard]] const TileOperand& operand(ValueId load) const;
  // Gives the values that a step computes in registers, and its effects.
  [[nodiscard]] std::vector<ValueId> step_roots(const Loop& loop) const;
  // Marks what `roots` need, up to scores, column values and, in a whole tile, shortcuts.
  [[nodiscard]] std::vector<bool> needed_in_step(const Loop& loop, bool in_whole_tile) const;
  // Lists what a step needs and does not vary along `axes`.
  [[nodiscard]] std::vector<ValueId> invariants(const Loop& loop, AxisSet axes) const;
  // Tells whether a softmax's rows run along the columns, as in the gradient of keys.
  [[nodiscard]] bool is_transposed(const Loop& loop) const;
};

// Gives nothing if no tiling covers the loop. Without `buffers`, no operand counts as aligned.
std::optional<TileProgram> find_tile_program(const Loop& loop, const std::vector<Buffer>& buffers);

// Gives the axis along which an effect's last values lie in registers, or kNone for a row's value.
int inner_axis_of(const Op& effect);

}  // namespace fw
