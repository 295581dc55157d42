// The passes between lowering and code generation.
#pragma once

#include "driver/options.h"
#include "driver/trace.h"
#include "schedule/settings.h"
#include "schedule/user_kernels/user_fusion.h"

namespace fw {

struct PassSettings {
  Options options = {};
  FusionSettings fusion;
  UserKernels user_kernels = {};
  std::optional<Refusal> splice_veto = {};  // If set, no loop is spliced into a user's kernel.
  bool trusts_traced_sizes = true;
  int visible_outputs = 0;  // The layouts of later outputs are ours to choose.
};

// A stage is a run of consecutive passes, which the report times together.
std::vector<std::string_view> stage_names();

// Runs the stages from `first_stage` on. `spliced` gets what became of the users' kernels.
Program run_passes(Program program, std::string_view first_stage, const PassSettings& settings,
                   Trace& trace, UserFusion& spliced);

}  // namespace fw
