#pragma once

#include "codegen/cuda/parts.h"
#include "codegen/cuda/product_writer.h"

namespace fw {

// What follows a product's dots. Some warps walk the rows of a tile, with vectors along them.
class ProductEpilogue {
 public:
  explicit ProductEpilogue(ProductWriter& writer);

  // `thread` counts among those of these warps.
  void prefetch(const ProductTile& tile, Expr thread);
  void finish(const ProductTile& tile, Expr thread) { finish(tile, thread, warps_); }
  void write_second_launch();

 private:
  // How a thread takes part in one tile.
  struct Seat {
    const ProductTile& tile;
    Expr lane;
    Expr warp;
    int warps;
    bool is_inside;  // The tile has all its columns.
  };

  [[nodiscard]] bool folds_rows() const { return product_.folds(product_.rows); }
  [[nodiscard]] bool folds_columns() const { return product_.folds(product_.columns); }
  // The vectors that a thread has in each row.
  [[nodiscard]] int vectors() const;
  // Numbers the states that reductions leave in the workspace: the seat's, and how many there are.
  [[nodiscard]] std::pair<Expr, Expr> part_of(Expr batch, Expr row, Expr warp, Expr column) const;
  // The number of the state that a thread adds its vector of one of its rows to.
  [[nodiscard]] int state_of(int row, int vector) const;

  void finish(const ProductTile& tile, Expr thread, int warps);
  void walk_rows(const Seat& seat);
  void start_states(int states);
  void store_state(const Seat& seat, const Point& point, int state);
  // Gives the vector's column within the tile.
  Expr place_vector(Point& point, const Seat& seat, int vector);
  void read_results(Point& point, Expr row, Expr column);

  ProductWriter& p_;
  EntryWriter& w_;
  const Product& product_;
  const Tiling& tiling_;
  int warps_;
  std::vector<Accumulator> accumulators_;
  Parts parts_;
};

}  // namespace fw
