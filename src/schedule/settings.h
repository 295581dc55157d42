#pragma once

#include <functional>

#include "ir/link.h"
#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

struct FusionSettings {
  Targets targets;
  // Row and column reductions may share a persistent kernel.
  bool mixes_reductions = true;
  Communication communication = {};
  // This share of the overlap that a fusion forgoes counts against it. Other work may step in.
  double weight_of_overlap = 0.5;
  // If set, it decides the close calls. It gives a loop's time on its device, if it can.
  std::function<std::optional<double>(const Loop&, const Program&)> measure = {};
};

}  // namespace fw
