#pragma once

#include <cmath>
#include "tiling/analysis/profile.h"
#include "tiling/matmul/operands.h"

// What a generated matmul costs.
namespace fw {

inline constexpr int kWarpsPerWarpgroup = 4;
inline constexpr int kSpecializedWarps = 16;

// Those that run the epilogue. In a pipeline one warp does nothing but fetch.
inline int epilogue_warps(const MatmulShape& shape) {
  return shape.is_warp_specialized ? kSpecializedWarps - shape.warps() - 1 : shape.warps();
}

// A product in numbers, whatever its tiles are.
struct MatmulWork {
  MatmulWork(const Profile& profile, const Matmul& matmul, const std::array<OperandStack, 2>& sides,
             const Target& target, int epilogue_width);

  // For one element of each of a side's factors.
  struct Fetching {
    double ops = 0;
    double bytes = 0;
    double tma_bytes = 0;   // What they count as, if the copy engine fetches them.
    double held_bytes = 0;  // Those that wait in registers.
  };

  double batch;
  double m;
  double n;
  double k;
  int dots;
  int element_size;
  double memory_bytes;
  std::array<Fetching, 2> fetching;
  double narrowest_bytes;         // Of an element of the factors that lie along the depth.
  double epilogue_ops = 0;        // For each point of the result.
  double epilogue_bytes = 0;      // That it loads for each of them.
  double column_state_bytes = 0;  // Of reductions down the columns.
  bool spans_tiles;
  bool may_raise;
};

Estimate estimate_matmul(const MatmulWork& work, const MatmulShape& shape,
                         const MatmulSharedMemory& memory, const Target& target);

// Adds the times of two kinds of work that hide each other only in part.
inline double overlapped(double a, double b, double power = 2.5) {
  return std::pow(std::pow(a, power) + std::pow(b, power), 1 / power);
}

}  // namespace fw
