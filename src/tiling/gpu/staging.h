#pragma once

#include "tiling/plan.h"

// On a GPU, a block can copy its rows to shared memory and back in whole aligned pieces, whatever
// their length. Its threads may then read them narrowly, and as often as they like.
namespace fw {

// The span of one buffer that some accesses touch in consecutive rows.
struct RowTile {
  BufferId buffer;
  int element_size;
  bool is_store;
  bool is_sliced;  // Each block of a cluster holds only its own part of the row.
  Expr start;      // Of a row, in terms of the kept axes.
  Expr length;     // Of a row.
  Expr pitch;      // From one row to the next.
  std::vector<ValueId> accesses;
};

// The accesses that fill a tile well enough for one.
std::vector<ValueId> stageable_accesses(const Loop& loop, const Passes& passes,
                                        const Tiling& tiling);
std::vector<RowTile> tiles_of(const Loop& loop, const Passes& passes, const Tiling& tiling);

// Which of the rows that a block works on at one time is the thread's.
Expr row_of_thread(const Tiling& tiling, Expr thread);
// The cycles that shared memory and the first cache take, for a warp to access one vector each.
double access_cycles(const Loop& loop, const Passes& passes, const Tiling& tiling);

// The trips that each block of a cluster makes along a row.
Expr trips_per_block(const Loop& loop, const Tiling& tiling);
// For one copy of the tile at its largest.
int64_t bytes_of(const RowTile& tile, const Loop& loop, const Tiling& tiling);
// A block that takes many turns fetches the next tile while it works on one. With no room for
// that, it prefetches into the cache.
inline int copies_of(const RowTile& tile, const Tiling& tiling) {
  return tiling.is_mixed && !tiling.prefetches && !tile.is_store ? 2 : 1;
}
int64_t staging_bytes(const Loop& loop, const Passes& passes, const Tiling& tiling);

}  // namespace fw
