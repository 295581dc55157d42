#pragma once

#include "tiling/factors.h"
#include "tiling/profile.h"

// What a matrix product costs, generated or in the library.
namespace fw {

inline constexpr int kWarpsInGroup = 4;
inline constexpr int kWarpsInPipeline = 16;

// Those that run the epilogue. In a pipeline one warp does nothing but fetch.
inline int finishing_warps(const ProductTiling& shape) {
  return shape.is_pipelined ? kWarpsInPipeline - shape.warps() - 1 : shape.warps();
}

// A product in numbers, whatever its tiles are.
struct ProductWork {
  ProductWork(const Profile& profile, const Product& product, const std::array<Side, 2>& sides,
              const Target& target, int epilogue_lanes);

  // For one element of each of a side's factors.
  struct Fetching {
    double ops = 0;
    double bytes = 0;
    double engine_bytes = 0;  // What they count as, if the copy engine fetches them.
    double held_bytes = 0;    // Those that wait in registers.
  };

  double batch;
  double rows;
  double columns;
  double depth;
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

Estimate estimate_product(const ProductWork& work, const ProductTiling& shape, int splits,
                          const ProductMemory& memory, const Target& target);

// What the library takes for a plain product, for which a generated kernel takes `generated_ns`.
double library_product_ns(const Loop& plain, const std::vector<Buffer>& buffers,
                          const Target& target, double generated_ns);

}  // namespace fw
