#pragma once

#include "ir/link.h"
#include "tiling/target.h"

namespace fw {

// Starts collectives early, waits late, and runs independent work between. The collectives keep
// their order, and peak memory rises by no more than `communication` allows.
Program order_for_overlap(Program program, const Targets& targets,
                          const Communication& communication);

}  // namespace fw
