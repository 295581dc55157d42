#pragma once

#include <functional>

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

struct FusionSettings {
  Targets targets;
  // Whether reductions along rows and along columns may share a kernel.
  bool mixes_reductions = true;
  // If set, it decides the close calls. It gives a loop's time on its device, if it can.
  std::function<std::optional<double>(const Loop&, const Program&)> measure = {};
};

}  // namespace fw
