#pragma once

#include "tiling/plan.h"

// On a GPU, a block can copy its rows to shared memory and back in whole aligned pieces, whatever
// their length. Its threads may then read them narrowly, and as often as they like.
namespace fw {

// The accesses that fill a tile well enough for one.
std::vector<ValueId> stageable_accesses(const Loop& loop, const Passes& passes,
                                        const RowReduction& tiling);
// Places the tiles of the staged accesses in shared memory, each at its largest.
RowTiles lay_out_tiles(const Loop& loop, const Passes& passes, const RowReduction& tiling);

// Which of the rows that a block works on at one time is the thread's.
Expr row_of_thread(const RowReduction& tiling, Expr thread);
// The cycles that shared memory and the first cache take, for a warp to access one vector each.
double access_cycles(const Loop& loop, const Passes& passes, const RowReduction& tiling);

// The trips that each block of a cluster makes along a row.
Expr trips_per_block(const Loop& loop, const GpuReduction& tiling);
}  // namespace fw
