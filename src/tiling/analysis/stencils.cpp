#include "tiling/analysis/stencils.h"

#include <map>

#include "ir/canonical.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/rewrites.h"

namespace fw {
namespace {

constexpr int kFewestTaps = 3;
constexpr int kMostNeighbours = 4;
constexpr int kMostOps = 900;
constexpr int kLargestSquare = 16;
// A square has the smallest halo, but would fit a short axis badly.
constexpr int64_t kShortAxis = 14;
constexpr int kFewLoads = 32;
constexpr int64_t kPointsToFillGpu = 1 << 17;
// A smaller loop needs all its points as threads, and would not repay the compiler's time.
constexpr int64_t kFewestPoints = 1 << 16;
constexpr int64_t kFewestPointsForRows = 1 << 22;
// Unrolling must bring the loads of a point down to this share.
constexpr double kShareOfLoads = 0.7;

int loads_in(const Loop& loop) {
  return static_cast<int>(std::ranges::count(loop.ops, OpKind::Load, &Op::kind));
}

// Gives the length, up to `most`, with which the fewest points are loaded for each that is stored.
int64_t side_for(Expr extent, int64_t most, int64_t step) {
  constexpr int64_t kHalo = 3;
  const auto loaded = [&](int64_t side) {
    return ceil_quotient(extent->hint, side) * (side + kHalo);
  };
  int64_t best = 1;
  for (int64_t side = step; side <= std::min(most, extent->range.low); side += step)
    best = loaded(side) < loaded(best) ? side : best;
  return best;
}

// Each lane then has weights of its own, and L1 limits the loop unless many points share them.
std::optional<Loop> with_square_of_neighbours(const Loop& loop, int vector_axis) {
  std::vector<std::pair<int, int>> by_loads;
  for (const int axis : axes_in(loop.all_axes() & ~axis_bit(vector_axis))) {
    const auto pair =
        loop.extents[axis]->range.low > 1 ? with_neighbours_unrolled(loop, axis, 2) : std::nullopt;
    if (pair) by_loads.emplace_back(loads_in(*pair), -axis);
  }
  std::ranges::sort(by_loads);
  std::vector<bool> follows_tap(loop.ops.size());
  for (ValueId id = 0; id < loop.size(); ++id) {
    follows_tap[id] = loop.ops[id].is(OpKind::Fma);
    for_each_input(loop.ops[id],
                   [&](ValueId input) { follows_tap[id] = follows_tap[id] || follows_tap[input]; });
  }
  int64_t area =
      std::min<int64_t>({kLargestSquare, kMostOps / std::ranges::count(follows_tap, true),
                         loop.points(loop.all_axes())->hint / kPointsToFillGpu});
  // The gradient of a strided convolution has other taps at odd points.
  const bool is_strided =
      std::ranges::any_of(loop.ops, [](const Op& op) { return op.index->has_division; });
  const int64_t step = is_strided ? 2 : 1;
  std::optional<Loop> form = loop;
  for (const auto& [loads, place] : by_loads) {
    const Expr extent = loop.extents[-place];
    const int64_t longest = extent->hint <= kShortAxis ? 2 * kMostNeighbours : kMostNeighbours;
    const int64_t room = place == by_loads[0].second ? std::max(step, area / step) : area;
    const int64_t side = side_for(extent, std::min(longest, room), step);
    if (form && side > 1) form = with_neighbours_unrolled(*form, -place, side);
    area /= side;
  }
  return form ? std::optional(canonical(std::move(*form))) : std::nullopt;
}

}  // namespace

bool has_channels_along(const Loop& stencil, int axis) {
  const auto serves_all_lanes = [&](ValueId factor) {
    return stencil.ops[factor].support != 0 && !has_axis(stencil.ops[factor].support, axis);
  };
  return axis != kNone && std::ranges::none_of(stencil.ops, [&](const Op& op) {
           return op.is(OpKind::Fma) ? serves_all_lanes(op.args[0]) || serves_all_lanes(op.args[1])
                                     : op.is(OpKind::Test) && has_axis(op.support, axis);
         });
}

int stencil_width(const Loop& stencil) { return loads_in(stencil) < kFewLoads ? 4 : 2; }

bool is_stencil(const Loop& loop) {
  if (loop.size() < 3 * kFewestTaps) return false;
  const auto source_of = [&](ValueId factor) {
    if (loop.ops[factor].is(OpKind::Cast)) factor = loop.ops[factor].args[0];
    return loop.ops[factor].is(OpKind::Select) ? loop.ops[factor].args[1] : factor;
  };
  std::map<BufferId, std::vector<ValueId>> taps;
  for (const Op& op : loop.ops) {
    for (int arg = 0; op.is(OpKind::Fma) && arg < 2; ++arg) {
      const ValueId id = source_of(op.args[arg]);
      const Op& own = loop.ops[id];
      const Op& other = loop.ops[source_of(op.args[1 - arg])];
      // An image may be computed, but weights that are computed belong to an interpolation.
      const bool is_weight = own.support != other.support && (own.support & ~other.support) == 0;
      if (own.is(OpKind::Load) && (is_weight || other.is(OpKind::Load)))
        push_unique(taps[own.buffer], id);
    }
  }
  return std::ranges::any_of(taps,
                             [](const auto& own) { return count(own.second) >= kFewestTaps; }) &&
         loop.points(loop.all_axes())->hint >= kFewestPoints;
}

std::optional<Loop> with_neighbouring_windows(const Loop& loop, int vector_axis) {
  if (!is_stencil(loop)) return std::nullopt;
  if (loop.device != kCpu && has_channels_along(loop, vector_axis))
    return with_square_of_neighbours(loop, vector_axis);
  std::optional<Loop> best;
  double least = 1;
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    for (int neighbours = kMostNeighbours; neighbours > 1 && axis != vector_axis; --neighbours) {
      if (!is_multiple(loop.extents[axis], neighbours)) continue;
      auto form = with_neighbours_unrolled(loop, axis, neighbours);
      if (!form || form->size() > kMostOps) continue;
      const double share = 1.0 * loads_in(*form) / neighbours / loads_in(loop);
      if (share <= kShareOfLoads && share < least)
        std::tie(least, best) = std::pair(share, std::move(form));
    }
  }
  return best ? std::optional(canonical(std::move(*best))) : std::nullopt;
}

std::optional<Loop> with_rows_together(const Loop& loop, int vector_axis) {
  constexpr int kFewestColumnLoads = 2;
  constexpr int kRows = 2;
  if (vector_axis == kNone || loop.points(loop.all_axes())->hint < kFewestPointsForRows ||
      kRows * loop.size() > kMostOps / 4)
    return std::nullopt;
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    const auto is_shared = [&](const Op& op) {
      return op.is(OpKind::Load) && has_axis(op.support, vector_axis) &&
             !has_axis(op.support, axis);
    };
    if (axis == vector_axis || !is_multiple(loop.extents[axis], kRows) ||
        std::ranges::count_if(loop.ops, is_shared) < kFewestColumnLoads)
      continue;
    if (auto form = with_neighbours_unrolled(loop, axis, kRows)) return canonical(std::move(*form));
  }
  return std::nullopt;
}

}  // namespace fw
