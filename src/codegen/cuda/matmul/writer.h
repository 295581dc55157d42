#pragma once

#include "codegen/cuda/entry_writer.h"
#include "tiling/matmul/operands.h"

namespace fw {

// A work tile: an output tile or, with split-K, one split of it.
struct MatmulTile {
  Point point;  // Its batch coordinates are set.
  Expr number;
  Expr batch = {};
  Expr row = {};  // `row` and `column` are tile indices.
  Expr column = {};
  Expr part = {};
  // A group's bounds are data. They are those of this tile's rows, or of its part of K.
  Expr first_row = {};
  Expr end_row = {};
  Expr first_depth = {};
  Expr end_depth = {};
  Expr steps = {};
};

// What both matmul tilings need. In their code, a thread's accumulators `acc` pass through `result`
// to the epilogue.
struct MatmulWriter {
  MatmulWriter(EntryWriter& writer, const MatmulTiling& tiling)
      : w(writer),
        out(writer.out),
        shape(tiling),
        matmul(tiling.matmul),
        sides(tiling.sides),
        memory(tiling.memory) {}

  // With groups of rows this is a bound, and the tiles that no group needs come last.
  [[nodiscard]] Expr row_tiles() const;
  [[nodiscard]] Expr column_tiles() const {
    return ceil_div(w.elements(matmul.n_axes), shape.tile_n);
  }
  [[nodiscard]] Expr tiles() const {
    return w.elements(matmul.batch_axes) * row_tiles() * column_tiles();
  }
  [[nodiscard]] Expr work_tiles() const { return tiles() * shape.splits; }
  [[nodiscard]] bool is_split() const { return shape.splits > 1; }
  [[nodiscard]] Expr all_steps() const { return ceil_div(w.elements(matmul.k_axes), shape.tile_k); }
  [[nodiscard]] Expr first_step(const MatmulTile& tile) const;
  [[nodiscard]] int accumulators_per_thread() const;
  [[nodiscard]] DType operand_type() const { return w.loop.ops[matmul.left[0]].dtype; }
  [[nodiscard]] int result_pitch() const {
    return is_split() ? memory.lines[1] : memory.result_pitch;
  }
  // Gives the offset in `result` of an element of a dot's tile.
  [[nodiscard]] Expr place_in_result(int dot, Expr row, Expr column) const;
  // Gives the workspace address of a split's accumulators.
  [[nodiscard]] std::string split_in_workspace(const MatmulTile& tile);

  // Has the whole block fill the table of its groups of rows, if it has any.
  void tabulate_groups(const Point& root);
  // `leave` is the statement that passes over a tile that no group needs.
  [[nodiscard]] MatmulTile locate(const Point& root, Expr work_tile,
                                  std::string_view leave = "return");
  // These put the point on a row of the tile, and on a place along its part of K.
  void place_row(Point& point, std::string_view name, const MatmulTile& tile, Expr row);
  void place_depth(Point& point, const MatmulTile& tile, Expr vector, int vector_width);
  // Puts the point on the vector number `vector` of `axes`, which `is_inside` them or is clamped.
  void place(Point& point, std::string_view name, Expr vector, const std::vector<int>& axes,
             int vector_width = 1, bool is_inside = false);
  // Emits what a load's index needs, and gives the address of its element 0.
  [[nodiscard]] std::string address_of(Point& point, const Op& load);

  // Applies the ops up to the rounding to the accumulators, if the result tile is 16-bit.
  void round_accumulators(const MatmulTile& tile);
  void store_accumulators(const MatmulTile& tile);

  EntryWriter& w;
  Writer& out;
  const MatmulShape& shape;
  const Matmul& matmul;
  const std::array<OperandStack, 2>& sides;
  const MatmulSharedMemory& memory;

 private:
  void locate_in_groups(MatmulTile& tile, std::string_view leave);
  // Emits a bound of the point's group, and gives it clamped to [0, `most`].
  [[nodiscard]] std::string bound_at(Point& point, ValueId bound, Expr most);
  void place_before(Point& point, std::string_view name, Expr position, Expr end,
                    const std::vector<int>& axes);
  // Opens a loop over a thread's pairs of accumulators, and gives the row and the column of each.
  std::pair<Expr, Expr> open_pairs(Point& point);
};

void write_multistage_matmul(MatmulWriter& writer);
void write_streamed_matmul(MatmulWriter& writer);
void write_warp_specialized_matmul(MatmulWriter& writer);

}  // namespace fw
