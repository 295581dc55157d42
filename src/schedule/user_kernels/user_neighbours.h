#pragma once

#include "schedule/collectives/overlap_guard.h"
#include "schedule/user_kernels/user_fusion.h"

namespace fw {

struct UserCall {
  Program& program;
  Dependencies& graph;
  const OverlapGuard& overlap;
  NodeId id;
};

// Fuses what it can into one call, and writes the `kernel` that results. Returns whether it has
// changed anything.
bool absorb_neighbours(UserCall call, Inspection& inspection, const UserFusionSettings& settings,
                       UserKernel& kernel, UserKernelNotes& notes);

}  // namespace fw
