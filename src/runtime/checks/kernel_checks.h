#pragma once

#include "runtime/executor/executable.h"
#include "runtime/executor/frame.h"

namespace fw {

// Runs `launch`, which starts at `node`, under the executable's checks and in view of the host's
// profiler or stopwatch. `kernel` is empty for a call. Throws Error if a check fails.
void run_observed(const Executable& executable, int node, const std::string& kernel, Frame& frame,
                  Host& host, const std::function<void()>& launch);

}  // namespace fw
