#include "tiling/analysis/stencils.h"

#include "ir/canonical.h"
#include "support/containers.h"
#include "tiling/analysis/rewrites.h"

namespace fw {
namespace {

constexpr int kFewestTaps = 3;
constexpr int kMostNeighbours = 4;
constexpr int kMostOps = 900;
// A smaller loop needs all its points as threads, and would not repay the compiler's time.
constexpr int64_t kFewestPoints = 1 << 16;
// Unrolling must bring the loads of a point down to this share.
constexpr double kShareOfLoads = 0.7;

int loads_in(const Loop& loop) {
  return static_cast<int>(std::ranges::count(loop.ops, OpKind::Load, &Op::kind));
}

}  // namespace

std::optional<Loop> with_neighbouring_windows(const Loop& loop, int vector_axis) {
  const auto is_tap = [&](const Op& op) {
    return op.is(OpKind::Fma) && loop.ops[op.args[0]].support != loop.ops[op.args[1]].support &&
           std::ranges::all_of(std::span(op.args).first(2), [&](ValueId factor) {
             const Op& source = loop.ops[factor];
             const Op& own = source.is(OpKind::Cast) ? loop.ops[source.args[0]] : source;
             return own.is(OpKind::Load) || own.is(OpKind::Select);
           });
  };
  if (std::ranges::count_if(loop.ops, is_tap) < kFewestTaps ||
      loop.points(loop.all_axes())->hint < kFewestPoints)
    return std::nullopt;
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

}  // namespace fw
