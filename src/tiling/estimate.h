// The one cost function. Fusion, the partition, overlap, CUDA graphs and the report all ask it.
#pragma once

#include "ir/cuts.h"
#include "tiling/mapping.h"
#include "tiling/target.h"

namespace fw {

// Says how long the device works on a node at the traced sizes, with its launch.
Estimate estimate(const Program& program, const Node& node, const Target& target);

inline Estimate estimate(const Program& program, const Node& node, const Targets& targets) {
  return estimate(program, node, targets.of(program.device_of(node)));
}

// Work that joins a kernel whose plan we do not know.
struct ExtraWork {
  double memory_bytes = 0;
  double cache_bytes = 0;
  double ops = 0;
  double busy_share = 1;  // The kernel keeps this share of the device busy.
};

double added_ns(const ExtraWork& work, const Target& target);

// Estimates the nodes that run on a GPU.
LaunchCosts launch_costs(const Program& program, const Target& gpu);

}  // namespace fw
