#pragma once

#include "ir/cuts.h"
#include "tiling/target.h"

namespace fw {

// Gathers the nodes that break CUDA graphs, so that few capture ranges lie between them. The given
// order stays if no range would be captured, or if the new one needs much more memory.
Program order_for_few_cuts(Program program, Capture capture, const Target& gpu);

}  // namespace fw
