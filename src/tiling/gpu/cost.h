#pragma once

#include "tiling/analysis/profile.h"

// What a tiling costs on a GPU. docs/scheduler.md sets these estimates beside measurements.
namespace fw {

inline constexpr int kWarp = 32;
inline constexpr int64_t kShortestShiftedRow = 128;
inline constexpr int kRegistersPerSm = 65536;
// The shared memory that a block with tiles may declare for merging its threads.
inline constexpr int64_t kDeclaredBesideTiles = 2 << 10;
inline constexpr int64_t kMostDeclaredBytes = 48 << 10;

// Runs shorter than a line of the cache use memory badly: one sector of four reaches a little over
// half of its speed.
double slowdown_of_runs(double bytes);
// A thread's registers: what it loads at once, keeps between passes and accumulates.
int estimate_registers(const Profile& profile, const Tiling& tiling);
// A bound on the shared memory that a block declares for merging the threads of its rows.
int64_t declared_bytes(const Profile& profile, const Tiling& tiling);
bool spills(const Profile& profile, const Tiling& tiling);
// How many blocks a multiprocessor holds at one time, with some room for a low estimate.
int resident_blocks(const Profile& profile, const Tiling& tiling, const Target& target);
// The shared memory that each of so many blocks on a multiprocessor can have for its tiles.
int64_t room_for_tiles(const Target& target, int blocks_per_sm);
// A cluster lies within one group of multiprocessors, so large ones leave some unused.
int sms_for_clusters(const Target& target, int cluster);
Estimate estimate_on_gpu(const Profile& profile, const Tiling& tiling, const Target& target);

}  // namespace fw
