#pragma once

#include <cmath>

#include "tiling/analysis/profile.h"
#include "tiling/matmul/operands.h"

// What a generated matmul costs.
namespace fw {

inline constexpr int kWarpsPerWarpgroup = 4;
inline constexpr int kSpecializedWarps = 16;

// Counts the warps that run the epilogue. A warp-specialised kernel has one that only issues TMA.
inline int epilogue_warps(const MatmulShape& shape) {
  return shape.is_warp_specialized ? kSpecializedWarps - shape.warps() - 1 : shape.warps();
}

// Counts the groups that get a row, if each row falls into any of them with equal chance.
inline double busy_groups(double groups, double rows) {
  return groups * (1 - std::pow(1 - 1 / groups, rows));
}

// A matmul in numbers, whatever its tiles are.
struct MatmulWork {
  MatmulWork(const Profile& profile, const Matmul& matmul, const std::array<OperandStack, 2>& sides,
             const Target& target, int epilogue_width);

  // The cost of fetching one element of each of a side's operands.
  struct Fetching {
    double ops = 0;
    double bytes = 0;
    double tma_bytes = 0;   // With TMA, they count as so many.
    double held_bytes = 0;  // So many wait in registers.
  };

  // A group's last tile, or its last step, is on average half empty.
  [[nodiscard]] double row_tiles(int tile_m) const;
  [[nodiscard]] double steps(int tile_k) const;

  // Each busy group of rows counts as a matrix of the batch, with the mean of their sizes.
  double batch;
  double m;
  double n;
  double k;
  int dots;
  int element_size;
  double memory_bytes;
  std::array<Fetching, 2> fetching;
  double narrowest_bytes;         // No element of a K-major operand is smaller.
  double epilogue_ops = 0;        // Each point of the result takes so many.
  double epilogue_bytes = 0;      // Each point loads so many.
  double column_state_bytes = 0;  // Reductions over M keep so many for each column.
  bool is_copied;                 // No operand passes through registers.
  bool is_right_k_major;
  bool spans_tiles;
  bool may_raise;
  bool promotes;
  bool has_ragged_rows;
  bool has_ragged_depth;
};

Estimate estimate_matmul(const MatmulWork& work, const MatmulShape& shape,
                         const MatmulSharedMemory& memory, const Target& target);

// Adds the times of two kinds of work that hide each other only in part.
inline double overlapped(double a, double b, double power = 2.5) {
  return std::pow(std::pow(a, power) + std::pow(b, power), 1 / power);
}

}  // namespace fw
