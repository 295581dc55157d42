// Reductions of scores, as tile programs.

#pragma once

#include <functional>
#include <vector>

#include "ir/rewrite.h"

namespace fw {

// Lowering unrolls a short sum. This gives it its axis back, if its terms are loads of `buffer`.
Loop with_sum_rolled_up(const Loop& loop, BufferId buffer);

// Copies ops of a reduction into a tile program, with scores computed in place of their loads.
using CopyToTiles =
    std::function<std::vector<ValueId>(LoopBuilder&, const std::vector<ValueId>& roots)>;

// Gives a tile program of the axes of `shape` for a loop with one reduction, whose axes `map` puts
// among those. A plain loop follows if partial results remain, and nothing is given if it fails.
std::vector<Loop> as_tile_reduction(const Loop& loop, const AxisMap& map, const Loop& shape,
                                    int64_t enough_items, Program& program,
                                    const CopyToTiles& copy);

}  // namespace fw
