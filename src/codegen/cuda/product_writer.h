#pragma once

#include "codegen/cuda/entry_writer.h"
#include "tiling/factors.h"

namespace fw {

// The tile, or the part of one, that a block works on.
struct ProductTile {
  Point point;  // It knows its place in the batch.
  Expr number;
  Expr batch = {};
  Expr row = {};  // Among the tiles.
  Expr column = {};
  Expr part = {};
};

// What both tilings of a matrix product need. In their code, a thread's `sums` pass through
// `result` to the epilogue.
struct ProductWriter {
  explicit ProductWriter(EntryWriter& writer);

  [[nodiscard]] Expr row_tiles() const { return ceil_div(w.elements(product.rows), shape.rows); }
  [[nodiscard]] Expr column_tiles() const {
    return ceil_div(w.elements(product.columns), shape.columns);
  }
  [[nodiscard]] Expr tiles() const {
    return w.elements(product.batch) * row_tiles() * column_tiles();
  }
  [[nodiscard]] Expr turns() const { return tiles() * w.tiling.splits; }
  [[nodiscard]] bool is_split() const { return w.tiling.splits > 1; }
  [[nodiscard]] Expr all_steps() const { return ceil_div(w.elements(product.depth), shape.depth); }
  [[nodiscard]] Expr first_step(const ProductTile& tile) const;
  [[nodiscard]] Expr steps(const ProductTile& tile) const;
  [[nodiscard]] int sums_of_thread() const;
  [[nodiscard]] DType factor_type() const { return w.loop.ops[product.left[0]].dtype; }
  // Where an element of a dot's tile lies in `result`.
  [[nodiscard]] Expr place_in_result(int dot, Expr row, Expr column) const;
  // Where the workspace holds a part's sums.
  [[nodiscard]] std::string part_in_workspace(const ProductTile& tile);

  [[nodiscard]] ProductTile locate(const Point& root, Expr turn);
  // Puts the point on the vector number `vector` of `axes`, which `is_inside` them or is clamped.
  void place(Point& point, std::string_view name, Expr vector, const std::vector<int>& axes,
             int lanes = 1, bool is_inside = false);
  // The address of lane 0 of a load, once what its index needs is emitted.
  [[nodiscard]] std::string address_of(Point& point, const Op& load);

  // Takes the sums up to their rounding, if the tile is one of halves.
  void prepare_sums(const ProductTile& tile);
  void store_sums(const ProductTile& tile);

  EntryWriter& w;
  Writer& out;
  const ProductTiling& shape;
  Product product;
  std::array<Side, 2> sides;
  ProductMemory memory;

 private:
  [[nodiscard]] int result_pitch() const {
    return is_split() ? memory.lines[1] : memory.result_pitch;
  }
  // Opens a loop over a thread's pairs of sums, and gives the row and the column of each.
  std::pair<Expr, Expr> open_pairs(Point& point);
};

}  // namespace fw
