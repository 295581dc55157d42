#pragma once

#include <map>

#include "schedule/fusion/verdict.h"
#include "schedule/settings.h"

namespace fw {

// Inlines and merges loops, the largest estimated saving first, until nothing more pays.
Program fuse(Program program, const FusionSettings& settings);

// Why a matmul was not fused with the loop that shares most with it.
struct RefusedNeighbour {
  int origin;  // This is the loop's first operator, or kNone.
  Refusal refusal;
};

// Does the same, but only for moves that involve a matmul. `library_ns` maps each one's result to
// its time as a library call. `refusals` says, by result, why a matmul stayed unfused.
Program fuse_matmuls(Program program, const FusionSettings& settings,
                     const std::map<BufferId, double>& library_ns,
                     std::map<BufferId, RefusedNeighbour>& refusals);

// Two loops that share a buffer, by their positions in the program, and why they are not fused.
struct RefusedPair {
  int first;
  int second;
  Refusal refusal;
  double bytes;  // The traffic that one loop would spare.
};
std::vector<RefusedPair> explain_refusals(Program fused, const FusionSettings& settings);

}  // namespace fw
