#pragma once

#include <optional>
#include "ir/rewrite.h"

namespace fw {

// Appends `later`, whose axes `map` puts among those of `earlier`. It gives nothing unless each
// load of what `earlier` stores is at the store's own point.
std::optional<Loop> followed_by(const Loop& earlier, const Loop& later, const AxisMap& map);

// Joins two tile programs of the same axes, if they share scores. The later one may read
// what the earlier stores for each row. Whether a tiling covers the result is left to the caller.
std::optional<Loop> merge_tile_programs(const Loop& earlier, const Loop& later);

}  // namespace fw
