#pragma once

#include <vector>

#include "tiling/plan.h"

namespace fw {

// Gives up to `most` plans of a tile program, the best first.
std::vector<Plan> attention_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                                  const Target& target, int most);

Estimate estimate_attention(const Loop& loop, const std::vector<Buffer>& buffers,
                            const AttentionTiling& tiling, const Target& target);
Estimate estimate_attention(const Loop& loop, const std::vector<Buffer>& buffers,
                            const CpuAttention& tiling, const Target& target);

}  // namespace fw
