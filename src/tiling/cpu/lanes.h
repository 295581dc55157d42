#pragma once

#include "tiling/analysis/profile.h"

// How a CPU moves the lanes of a vector that are not adjacent in memory.
namespace fw {

// A load with a constant step up to this one reads whole vectors and shuffles them.
inline constexpr int kLongestShuffledStep = 9;
// So many stores that fill each other's gaps are shuffled into whole vectors.
inline constexpr int kMostInterleaved = 9;
// An axis up to this length is unrolled, so that the vectors lie along another.
inline constexpr int kLongestUnrolledAxis = 4;

bool is_shuffled_step(Expr step);

// Tells whether a term of an index may well keep all lanes within two vectors.
bool may_be_near(const Loop& loop, const Term& term);

// Lists the stores that together with `store` write adjacent elements, in the order of those. The
// list is empty if they leave gaps.
std::vector<ValueId> interleaved_stores(const Loop& loop, ValueId store, int vector_axis);

// Counts the ops that masks, shuffles and gathers add to the loop's accesses.
double ops_to_move_lanes(const Profile& profile, const Mapping& mapping);

// Counts the ops of random numbers whose stream runs across the lanes. Each lane then refills it.
double ops_to_draw_across(const Profile& profile, const Mapping& mapping);

}  // namespace fw
