#pragma once

// What max-autotune measures. Kernels are timed on made-up data, so none is whose time or success
// depends on its data. Times are cached.
#include "jit/platform.h"

namespace fw {

// The fastest of the plans that the estimates cannot tell apart.
std::optional<Plan> tuned_plan(const Kernel& kernel, Platform& platform, bool same_bits);

// In nanoseconds, at the traced sizes.
std::optional<double> measure_loop(const Loop& loop, const Program& program, Platform& platform);

}  // namespace fw
