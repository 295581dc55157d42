#pragma once

#include "tiling/plan.h"

namespace fw {

// For a loop with dots. The plan with the lowest estimate comes first, and up to `most` in all.
std::vector<Plan> matmul_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                               const Target& target, int most);
bool has_matmul_tiling(const Loop& loop);

// Whether it keeps up with the library however large it grows.
bool can_be_warp_specialized(const Loop& loop, const std::vector<Buffer>& buffers,
                             const Target& target);

}  // namespace fw
