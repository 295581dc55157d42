#pragma once

#include "support/arithmetic.h"
#include "tiling/gpu/cost.h"

namespace fw {

// What the rules for all kinds of GPU tiling share.
struct GpuPlanner {
  static constexpr int kBlock = 256;
  static constexpr int kBusyThreadsPerSm = 1024;  // These cover the latency of memory.

  GpuPlanner(const Profile& profile, const Target& target)
      : profile(profile), loop(profile.loop), passes(profile.passes), target(target) {}

  static int clamp_to_power_of_two(int64_t value, int low, int high) {
    return static_cast<int>(std::clamp<int64_t>(power_of_two_above(value), low, high));
  }
  [[nodiscard]] int64_t busy_threads() const { return int64_t{target.sms} * kBusyThreadsPerSm; }
  [[nodiscard]] int64_t vectors(const Mapping& tiling, const std::vector<int>& axes) const {
    return std::max<int64_t>(1, vector_count(loop, tiling, axes)->hint);
  }
  // Tells whether one trip of all of a row's threads covers it at every size.
  [[nodiscard]] bool covers(const GpuReduction& tiling) const;
  // A thread should have about four wide loads in flight.
  [[nodiscard]] int preferred_unroll(const Mapping& tiling) const;

  [[nodiscard]] int widest_vector() const;
  // Gives the largest vector width that keeps the largest accesses aligned, with no shift.
  [[nodiscard]] int aligned_width_of(int axis) const;
  [[nodiscard]] int aligned_width_of(const Access& access, int axis, int vector_width) const;
  void choose_vector_width(Mapping& tiling, bool is_keyed = false) const;
  // Lays a sub-row on neighbouring lanes of one warp, whose number is a power of two.
  void fit_subrows(Mapping& tiling) const;
  // Takes as many splits as run at one time, so that there is no second, half-empty wave of blocks.
  template <class Reduction>
  [[nodiscard]] Reduction split(Reduction tiling) const {
    choose_splits(tiling, estimate_registers(profile, tiling));
    return tiling;
  }
  void choose_splits(GpuReduction& tiling, int registers) const;

  const Profile& profile;
  const Loop& loop;
  const Passes& passes;
  const Target& target;
};

// `basic` already has its vector axis and width.
std::vector<RowReduction> row_tilings(const GpuPlanner& planner, const GpuMapping& basic);
std::vector<RowReduction> neighbouring_row_tilings(const GpuPlanner& planner,
                                                   const RowReduction& given);

}  // namespace fw
