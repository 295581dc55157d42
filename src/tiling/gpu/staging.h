#pragma once

#include "tiling/plan.h"

// On a GPU, a block can copy its rows to shared memory and back in aligned 16-byte chunks, whatever
// their length. Its threads may then read them narrowly, and as often as they like.
namespace fw {

// Lists the accesses that use enough of a tile to be worth staging.
std::vector<ValueId> stageable_accesses(const Loop& loop, const Passes& passes,
                                        const RowReduction& tiling);
// Places the tiles of the staged accesses in shared memory, each at its largest.
RowTiles lay_out_tiles(const Loop& loop, const Passes& passes, const RowReduction& tiling);

// Gives the thread's row among those that its block works on at one time.
Expr row_of_thread(const RowReduction& tiling, Expr thread);
// Estimates the cycles of shared memory and L1 when each lane of a warp accesses one vector.
double access_cycles(const Loop& loop, const Passes& passes, const RowReduction& tiling);

// Counts the trips that each block of a cluster makes along a row.
Expr trips_per_block(const Loop& loop, const GpuReduction& tiling);
}  // namespace fw
