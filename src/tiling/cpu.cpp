// Tilings for a CPU. A kernel is a range of work items, which the runtime shares among threads.

#include <cmath>

#include "support/arithmetic.h"
#include "tiling/profile.h"

namespace fw {
namespace {

using Kind = Tiling::Kind;

constexpr int kVectorsPerItem = 512;
constexpr int kVectorsPerStrip = 64;  // A column's accumulators stay in the first-level cache.
constexpr int64_t kStackBytesPerRow = 256 << 10;
constexpr int64_t kFewestPointsPerSplit = 1 << 15;

int choose_lanes(const Loop& loop, int lane_axis, const Target& target) {
  if (lane_axis == kNone) return 1;
  int widest = 4;
  for (const Op& op : loop.ops) {
    if (has_axis(op.support, lane_axis)) widest = std::max(widest, size_of(op.dtype));
    // An accumulator is a vector even if its operand is the same in all lanes.
    if (op.folds_axes()) widest = std::max(widest, size_of(loop.ops[op.args[0]].dtype));
  }
  const int64_t useful = std::max<int64_t>(power_of_two_above(loop.extents[lane_axis]->hint), 4);
  return static_cast<int>(std::min<int64_t>(target.vector_bytes / widest, useful));
}

int choose_lane_axis(const Profile& profile) {
  const int axis = profile.best_lane_axis();
  const AxisSet serial = profile.passes.serial;
  if (!profile.passes.has_ordered_scatter || !has_axis(serial, axis)) return axis;
  return axes_in(serial).back();  // Any other would change the order of the updates.
}

}  // namespace

Choice cpu_choice(const Profile& profile, const Target& target) {
  const Loop& loop = profile.loop;
  const Passes& passes = profile.passes;
  Tiling tiling = profile.basic_tiling(choose_lane_axis(profile));
  tiling.lanes = choose_lanes(loop, tiling.lane_axis, target);
  const int64_t along =
      tiling.lane_axis == kNone
          ? 1
          : std::max<int64_t>(1, vector_count(loop, tiling, {tiling.lane_axis})->hint);
  int64_t most = tiling.kind == Kind::Column ? kVectorsPerStrip : kVectorsPerItem;
  if (tiling.kind == Kind::Column && !passes.can_split() && tiling.kept.size() == 1) {
    most = std::clamp<int64_t>(along / target.units, 1, most);  // Strips are all there is to share.
  }
  tiling.unroll = static_cast<int>(ceil_quotient(along, ceil_quotient(along, most)));
  if (tiling.kind == Kind::Pointwise && !passes.has_atomics)
    profile.stage_transposed_loads(tiling, 8);
  if (tiling.kind == Kind::Transpose) {
    tiling.tile_size = 64;
    tiling.tile_lanes = tiling.lanes;
    tiling.unroll = tiling.tile_size / tiling.lanes;
  }
  if (tiling.kind == Kind::Row && passes.count() > 1) {
    const int64_t kept_values = std::ranges::count_if(
        loop.ops, [&](const Op& op) { return passes.is_inner(op) && is_worth_keeping(op); });
    const int64_t length = vector_count(loop, tiling, tiling.serial)->range.high;
    tiling.resident =
        kept_values > 0 && length <= kStackBytesPerRow / target.vector_bytes / kept_values;
  }

  const double strip = tiling.kind == Kind::Row ? 1 : tiling.unroll;
  const double items = std::max(
      1.0, std::ceil(static_cast<double>(vector_count(loop, tiling, tiling.kept)->hint) / strip));
  if (passes.can_split() && items < 4 * target.units) {
    const double possible =
        std::min(profile.points(loop.all_axes()) / items / kFewestPointsPerSplit,
                 profile.points(passes.serial) / 16);
    tiling.splits = static_cast<int>(std::clamp(possible, 1.0, 4.0 * target.units));
  }

  if (tiling.is_mixed) {
    const double wanted = std::max(4.0 * target.units, items / kRowsPerPartialSum);
    const double possible =
        std::min(items / 16, profile.points(loop.all_axes()) / kFewestPointsPerSplit);
    tiling.splits = static_cast<int>(std::clamp(std::min(wanted, possible), 1.0, 4096.0));
  }

  const double rows_in_flight =
      target.units * (tiling.kind == Kind::Row ? 1 : strip * tiling.lanes);
  const auto work = profile.work(tiling, target, rows_in_flight);
  const double share = std::min(1.0, (tiling.is_mixed ? 1 : items) * tiling.splits / target.units);
  const double memory = (work.memory_bytes + work.cache_bytes / 4) / target.bytes_per_ns;
  const double compute =
      work.ops / target.ops_per_ns * (target.vector_bytes / 4.0 / std::max(tiling.lanes, 4));
  const double ns =
      target.launch_ns + (std::max(memory, compute) + 0.3 * std::min(memory, compute)) / share;
  return {std::move(tiling),
          {ns, work.memory_bytes, (work.ops - work.scalar_ops) / target.ops_per_ns}};
}

}  // namespace fw
