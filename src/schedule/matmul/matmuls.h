#pragma once

#include "schedule/settings.h"

namespace fw {

struct MatmulSettings {
  std::optional<bool> generates;  // If it is unset, the estimates decide.

  bool fuses = true;
  bool trusts_traced_sizes = true;
  int visible_outputs = 0;  // The layouts of later outputs are ours to choose.
};

// Turns matmul calls into loops, and fuses those with their neighbours. One that fuses with none,
// and is no faster than the library's, stays a call that says why.
Program schedule_matmuls(Program program, const FusionSettings& fusion,
                         const MatmulSettings& settings);

// Some generated matmuls beat the library only near the sizes that they were chosen for. These
// expressions are negative where a launch is far beyond those.
std::vector<Expr> limits_of_matmuls(const Program& program, const Target& gpu);

}  // namespace fw
