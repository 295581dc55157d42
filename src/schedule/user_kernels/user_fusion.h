#pragma once

#include "ir/link.h"
#include "schedule/fusion/verdict.h"
#include "tiling/plan.h"
#include "userkernel/inspection.h"

namespace fw {

struct UserFusionSettings {
  Targets targets;
  // If set, every kernel stays as it is, and this is why.
  std::optional<Refusal> veto = {};
  Communication communication = {};
};

// What was found out about one call of a user's kernel.
struct UserKernelNotes {
  std::string fault;  // Why its IR was not understood, if it was not.
  std::vector<AccessSummary> accesses;
  // Each neighbour that stayed apart, by a buffer that it writes.
  std::vector<std::pair<BufferId, Refusal>> refusals;
  std::string summary;
};

struct UserFusion {
  Program program;
  UserKernels kernels;
  // Expressions in the inputs' sizes. The program is right only while none of them is negative.
  std::vector<Expr> assumptions;
  std::map<int, UserKernelNotes> notes;  // The key is the callee.
  double analysis_seconds = 0;
};

// Moves pointwise loops into the loads and stores of users' kernels, and spares those kernels the
// copies and fills that they are proved not to need.
UserFusion fuse_user_kernels(Program program, const UserKernels& kernels,
                             const UserFusionSettings& settings);

}  // namespace fw
