#pragma once

#include "tiling/profile.h"

// What a tiling costs on a GPU. docs/scheduler.md sets these estimates beside measurements.
namespace fw {

inline constexpr int kWarp = 32;
inline constexpr int kRegistersPerUnit = 65536;

// A thread's registers: what it loads at once, keeps between passes and accumulates.
int estimate_registers(const Profile& profile, const Tiling& tiling);
// How many blocks a multiprocessor holds at one time, with some room for a low estimate.
int resident_blocks(const Profile& profile, const Tiling& tiling);
Estimate estimate_on_gpu(const Profile& profile, const Tiling& tiling, const Target& target);

}  // namespace fw
