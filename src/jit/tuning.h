#pragma once

// What max-autotune measures. Kernels are timed on made-up data, so those whose time or success
// depends on their data are left out. Times are cached.
#include "jit/platform.h"

namespace fw {

// Gives the fastest of the plans that the estimates cannot tell apart.
std::optional<Plan> tuned_plan(const Kernel& kernel, Platform& platform, bool same_bits);

// Gives the loop's time in nanoseconds, at the traced sizes.
std::optional<double> measure_loop(const Loop& loop, const Program& program, Platform& platform);

}  // namespace fw
