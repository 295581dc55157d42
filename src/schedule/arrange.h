#pragma once

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// What follows fusion and the placing of updates: order, reuse of buffers and, if it `packs`,
// shared launches.
Program arrange(Program program, const Targets& targets, bool packs = true);

}  // namespace fw
