// What a tiling costs on a GPU. docs/scheduler.md sets these estimates beside measurements.
#pragma once

#include "tiling/analysis/profile.h"

namespace fw {

inline constexpr int64_t kShortestShiftedRow = 128;
// A block with tiles may declare so much static shared memory, for merging its threads.
inline constexpr int64_t kDeclaredBesideTiles = 2 << 10;
inline constexpr int64_t kMostDeclaredBytes = 48 << 10;

// The kinds that walk their loop plainly share one model, and each converts to this.
// NOLINTBEGIN(*-explicit-constructor, *-explicit-conversions)
struct GpuTraversal : Traversal {
  GpuTraversal(const GpuPointwise& own);
  GpuTraversal(const GpuTranspose& own);
  GpuTraversal(const RowReduction& own);
  GpuTraversal(const ColumnReduction& own);
  GpuTraversal(const LookBackScan& own);
  GpuTraversal(const OrderedScatter& own);

  [[nodiscard]] bool has_row_tiles() const { return rows != nullptr && !rows->staged.empty(); }
  [[nodiscard]] bool is_persistent() const { return column_parts > 0; }

  const GpuMapping& tiling;
  const RowReduction* rows = nullptr;
  int splits = 1;
  bool is_column = false;
  bool looks_back = false;

 private:
  explicit GpuTraversal(const GpuMapping* own);
};
// NOLINTEND(*-explicit-constructor, *-explicit-conversions)

// Runs shorter than a cache line use memory badly: one sector of four reaches a little over half of
// its speed.
double slowdown_of_runs(double bytes, const Target& target);

// Counts what a thread loads at once, keeps between passes and accumulates.
int estimate_registers(const Profile& profile, const GpuTraversal& walk);
// Bounds the static shared memory that a block declares for merging the threads of its rows.
int64_t declared_bytes(const Profile& profile, const RowReduction& tiling);
bool spills(const Profile& profile, const GpuTraversal& walk);
// Gives the blocks that an SM holds at one time, with some room for a low estimate of registers.
int occupancy(const Profile& profile, const RowReduction& tiling, const Target& target);
// Gives the shared memory that each of so many blocks on an SM can have for its tiles.
int64_t room_for_tiles(const Target& target, int blocks_per_sm);
// Counts the persistent blocks, or clusters, that run at one time.
int teams_at_once(const RowReduction& tiling, const Target& target);

Estimate estimate_on_gpu(const Profile& profile, const GpuTraversal& walk, const Target& target);

}  // namespace fw
