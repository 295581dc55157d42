#pragma once

#include "tiling/plan.h"

namespace fw {

// Gives up to `most` plans for a loop with dots, from the lowest estimate on.
std::vector<Plan> matmul_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                               const Target& target, int most);
bool has_matmul_tiling(const Loop& loop);

// Only such a kernel keeps up with the library however large it grows.
bool can_be_warp_specialized(const Loop& loop, const std::vector<Buffer>& buffers,
                             const Target& target);

}  // namespace fw
