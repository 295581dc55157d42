#pragma once

#include "ir/cuts.h"
#include "ir/program.h"
#include "tiling/link.h"

namespace fw {

// What follows fusion and the placing of updates: order, overlap, reuse of buffers and, if it
// `packs`, shared launches.
Program arrange(Program program, const Targets& targets, bool packs = true,
                Capture capture = Capture::Never, const Communication& communication = {});

}  // namespace fw
