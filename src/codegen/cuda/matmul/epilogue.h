#pragma once

#include "codegen/cuda/matmul/writer.h"
#include "codegen/cuda/partials.h"

namespace fw {

// Writes a matmul's epilogue. Some warps walk the rows of a tile, with vectors along N.
class MatmulEpilogue {
 public:
  explicit MatmulEpilogue(MatmulWriter& writer);

  // `thread` counts from the first thread of the epilogue warps. A persistent block calls
  // start_block and finish_block around its loop over tiles.
  void start_block();
  void finish_block(const Point& root, Expr thread);
  void prefetch(const MatmulTile& tile, Expr thread);
  void finish(const MatmulTile& tile, Expr thread) { finish(tile, thread, warps_); }
  void write_second_launch();

 private:
  // How a thread takes part in one tile.
  struct Role {
    const MatmulTile& tile;
    Expr lane;
    Expr warp;
    int warps;
    bool is_inside;  // The tile has all its columns.
  };

  [[nodiscard]] bool reduces_m() const { return matmul_.reduces(matmul_.m_axes); }
  [[nodiscard]] bool reduces_n() const { return matmul_.reduces(matmul_.n_axes); }
  // Tells whether a block has one column of tiles, and carries its columns' states down that.
  [[nodiscard]] bool carries_states() const;
  // Counts the vectors that a thread has in each row.
  [[nodiscard]] int vectors() const;
  // Numbers the partial states in the workspace. Gives this warp's number, and how many there are.
  [[nodiscard]] std::pair<Expr, Expr> part_of(Expr batch, Expr row, Expr warp, Expr column) const;
  // Gives the number of the state to which a thread adds this vector of this row.
  [[nodiscard]] int state_of(int row, int vector) const;

  void finish(const MatmulTile& tile, Expr thread, int warps);
  void walk_rows(const Role& role);
  void store_column_states(const Role& role);
  void start_states(int states);
  void store_state(const Role& role, const Point& point, int state);
  // Gives the vector's column within the tile.
  Expr place_vector(Point& point, const Role& role, int vector);
  void read_results(Point& point, Expr row, Expr column);

  MatmulWriter& mm_;
  EntryWriter& w_;
  const Matmul& matmul_;
  const GpuMapping& tiling_;
  int warps_;
  std::vector<Accumulator> accumulators_;
  Partials partials_;
};

}  // namespace fw
