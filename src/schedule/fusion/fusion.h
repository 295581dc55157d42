#pragma once

#include <map>

#include "schedule/fusion/verdict.h"
#include "schedule/settings.h"

namespace fw {

// Inlines and merges loops, the largest estimated saving first, until nothing more pays.
Program fuse(Program program, const FusionSettings& settings);

// The same, but only where it involves a matrix product. `library_ns` names each by its result,
// with the time that it would take as a call.
Program fuse_matmuls(Program program, const FusionSettings& settings,
                     const std::map<BufferId, double>& library_ns);

// Two loops that share a buffer, by their places in the program, and why they are not one.
struct RefusedPair {
  int first;
  int second;
  Refusal refusal;
  double bytes;  // The traffic that one loop would spare.
};
std::vector<RefusedPair> explain_refusals(Program fused, const FusionSettings& settings);

}  // namespace fw
