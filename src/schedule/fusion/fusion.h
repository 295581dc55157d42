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

// Does the same, but only where it involves a matmul. `library_ns` names each by its result, with
// the time that it would take as a call. `refusals` gets those that stay alone, by their results.
Program fuse_matmuls(Program program, const FusionSettings& settings,
                     const std::map<BufferId, double>& library_ns,
                     std::map<BufferId, RefusedNeighbour>& refusals);

// Two loops that share a buffer, by their places in the program, and why they are not one.
struct RefusedPair {
  int first;
  int second;
  Refusal refusal;
  double bytes;  // The traffic that one loop would spare.
};
std::vector<RefusedPair> explain_refusals(Program fused, const FusionSettings& settings);

}  // namespace fw
