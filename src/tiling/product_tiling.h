#pragma once

#include "tiling/plan.h"

namespace fw {

// For a loop with dots. The plan with the lowest estimate comes first, and up to `most` in all.
std::vector<Plan> product_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target, int most);
bool has_product_tiling(const Loop& loop);

// Whether it keeps up with the library however large it grows.
bool can_be_pipelined(const Loop& loop, const std::vector<Buffer>& buffers, const Target& target);

std::string describe_product(const Tiling& tiling);

}  // namespace fw
