#include "tiling/analysis/register_tiles.h"

#include "ir/canonical.h"
#include "support/containers.h"
#include "tiling/analysis/rewrites.h"

namespace fw {
namespace {

constexpr double kFewestPoints = 1 << 18;
constexpr double kFewestUses = 8;
constexpr int64_t kShortestVectorAxis = 8;
constexpr int kMostOpsInTile = 400;
// A vector's load keeps the first cache busy for as long as so many instructions take.
constexpr double kOpsOfVectorLoad = 4;

bool is_inner_load(const Op& op, const Passes& passes) {
  return op.is(OpKind::Load) && passes.is_inner(op);
}

// Picks the parallel axis whose points have most work in common.
int best_shared_axis(const Profile& profile, AxisSet among, int vector_axis) {
  int best = kNone;
  double most = 0;
  for (const int axis : axes_in(among)) {
    double shared = 0;
    for (const Op& op : profile.loop.ops) {
      if (!profile.passes.is_inner(op) || has_axis(op.support, axis) ||
          !has_axis(op.support, vector_axis))
        continue;
      shared += op.is(OpKind::Load) ? kOpsOfVectorLoad : info(op.kind).cost;
    }
    shared *= 1 - 1 / profile.points(axis_bit(axis));
    if (shared > most) std::tie(best, most) = std::pair(axis, shared);
  }
  return best;
}

// A tile that the axis fills needs no masks.
int64_t fitted(int64_t most, Expr extent) {
  most = std::min(most, extent->hint);
  for (int64_t length = most; 2 * length > most; --length) {
    if (is_multiple(extent, length)) return length;
  }
  return most;
}

}  // namespace

bool is_contraction(const Profile& profile) {
  const Passes& passes = profile.passes;
  const double whole = profile.points(profile.loop.all_axes());
  const auto is_reused = [&](const Access& access) {
    const Op& op = profile.loop.ops[access.value];
    if (access.is_store) return !passes.is_inner(op) && !op.in_bits && !op.is_scatter();
    return !passes.is_inner(op) || kFewestUses * profile.points(op.support) <= whole;
  };
  return passes.reduced != 0 && passes.can_split() && passes.subrow_axis == kNone &&
         whole >= kFewestPoints && std::ranges::all_of(profile.accesses, is_reused);
}

// Vectors along a parallel axis need no sum across their lanes.
int unit_stride_axis(const Loop& loop, const Passes& passes) {
  int best = kNone;
  int best_rank = 0;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    bool is_loaded = false;
    bool is_stored = false;
    bool jumps = loop.extents[axis]->hint < kShortestVectorAxis;
    for (const Op& op : loop.ops) {
      if (!op.is_access() || !has_axis(op.support, axis)) continue;
      const bool is_unit = stride_along(op.index, axis) == 1 && !op.in_bits &&
                           !has_axis(indirect_axes(loop, op), axis);
      is_stored |= is_unit && op.is(OpKind::Store);
      if (is_inner_load(op, passes)) (is_unit ? is_loaded : jumps) = true;
    }
    const int rank = has_axis(passes.reduced, axis) ? 1 : is_stored ? 3 : 2;
    if (is_loaded && !jumps && rank >= best_rank) std::tie(best, best_rank) = std::pair(axis, rank);
  }
  return best;
}

std::vector<RegisterTiled> with_register_tiles(const Profile& profile, const Target& target) {
  const Loop& loop = profile.loop;
  const int vector_axis = unit_stride_axis(loop, profile.passes);
  if (vector_axis == kNone) return {};
  const AxisSet free = loop.all_axes() & ~profile.passes.reduced & ~axis_bit(vector_axis);
  const int first = best_shared_axis(profile, free, vector_axis);
  if (first == kNone) return {};
  // Where vectors lie along a parallel axis, their lanes are the tile's second side.
  const int second = has_axis(profile.passes.reduced, vector_axis)
                         ? best_shared_axis(profile, free & ~axis_bit(first), vector_axis)
                         : kNone;
  int words = 0;
  for (const Op& op : loop.ops) words += op.is(OpKind::Reduce) ? state_words(loop, op) : 0;
  // Half of a CPU's vector registers may be accumulators.
  const int registers = target.is_gpu || target.vector_bytes == 64 ? 16 : 8;
  const int most =
      std::min({second == kNone ? 8 : 16, registers / words, kMostOpsInTile / loop.size()});

  std::vector<RegisterTiled> found;
  for (int area = most; area >= 2 && (found.empty() || (target.is_gpu && area >= 4)); area /= 2) {
    const int64_t across = second == kNone ? 1 : fitted(area >= 16 ? 4 : 2, loop.extents[second]);
    const int64_t down = fitted(area / across, loop.extents[first]);
    auto tiled = with_neighbours_unrolled(loop, first, down);
    if (tiled && across > 1) tiled = with_neighbours_unrolled(*tiled, second, across);
    if (!tiled) break;
    found.push_back({canonical(std::move(*tiled)), static_cast<int>(down * across)});
  }
  return found;
}

}  // namespace fw
