// Register tiles for contractions that are no matmuls: distances, or a broadcast product and its
// sum. Each point computes several neighbouring results, which share their loads.
#pragma once

#include "tiling/analysis/profile.h"

namespace fw {

// Tells whether the loop is one large reduction that uses each element of its operands many times.
bool is_contraction(const Profile& profile);

// Finds an axis along which each load of the reduction is contiguous or the same, or gives kNone.
int unit_stride_axis(const Loop& loop, const Passes& passes);

struct RegisterTiled {
  Loop loop;
  int results;  // Each point has so many.
};
// Gives the contraction with tiles of a few sizes, if it has a unit_stride_axis().
std::vector<RegisterTiled> with_register_tiles(const Profile& profile, const Target& target);

}  // namespace fw
