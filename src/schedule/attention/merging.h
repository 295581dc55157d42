#pragma once

#include <optional>

#include "ir/loop.h"

namespace fw {

// Joins two tile programs of the same axes, if they share scores. The later one may read
// what the earlier stores for each row. Whether a tiling covers the result is left to the caller.
std::optional<Loop> merge_tile_programs(const Loop& earlier, const Loop& later);

}  // namespace fw
