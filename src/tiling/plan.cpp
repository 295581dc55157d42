#include "tiling/plan.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "support/text.h"
#include "tiling/profile.h"
#include "tiling/rewrites.h"

namespace fw {
namespace {

template <class Predicate>
bool any_op(const Loop& loop, Predicate predicate) {
  return std::ranges::any_of(loop.ops, predicate);
}

std::vector<ValueId> overwriting_stores(const Loop& loop, const std::vector<Buffer>& buffers) {
  std::vector<ValueId> stores;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (op.is(OpKind::Store) && buffers[op.buffer].reuses != kNone) stores.push_back(value);
  }
  return stores;
}

std::optional<Plan> plan_as_it_is(Loop loop, const std::vector<Buffer>& buffers,
                                  const Target& target) {
  auto passes = find_passes(loop, overwriting_stores(loop, buffers));
  if (!passes) return std::nullopt;
  Plan plan{std::move(loop), std::move(*passes), {}, {}};
  const Profile profile(plan.loop, plan.passes, buffers);
  plan.tiling = (target.is_gpu ? plan_for_gpu : plan_for_cpu)(profile, target, plan.estimate);
  return plan;
}

}  // namespace

std::optional<Plan> plan_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target) {
  if (!find_passes(loop)) return std::nullopt;
  Loop form = loop;
  if (auto pieces = unroll_pieces(form)) form = canonical(std::move(*pieces));
  if (any_op(form, [](const Op& op) { return op.index->has_within; })) {
    form = canonical(without_assumptions(form));
  }
  auto plan = plan_as_it_is(std::move(form), buffers, target);
  if (!plan || plan->tiling.resident || plan->passes.count() < 2) return plan;
  if (auto online = with_online_softmax(plan->loop)) {
    auto other = plan_as_it_is(std::move(*online), buffers, target);
    if (other && other->estimate.ns < plan->estimate.ns) return other;
  }
  return plan;
}

std::optional<Estimate> estimate_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                        const Target& target) {
  const bool is_symbolic =
      std::ranges::any_of(loop.extents, [](Expr e) { return e->has_symbol; }) ||
      any_op(loop, [](const Op& op) { return op.index->has_symbol; });
  if (is_symbolic && !find_passes(loop)) return std::nullopt;
  const auto plan =
      is_symbolic ? plan_kernel(canonical(with_sizes(loop, [](Expr s) { return Expr(s->hint); })),
                                buffers, target)
                  : plan_kernel(loop, buffers, target);
  return plan ? std::optional(plan->estimate) : std::nullopt;
}

Expr vector_count(const Loop& loop, const Tiling& tiling, const std::vector<int>& axes) {
  Expr total = 1;
  for (const int axis : axes) {
    const Expr extent = loop.extents[axis];
    total *= axis == tiling.lane_axis ? ceil_div(extent + tiling.shift->range.high, tiling.lanes)
                                      : extent;
  }
  return total;
}

std::string describe(const Tiling& tiling, const Target& target) {
  constexpr std::array kNames = {"pointwise", "transpose", "row", "column", "scatter"};
  std::string text = cat(kNames[static_cast<size_t>(tiling.kind)], ", ", tiling.lanes, " lanes");
  if (target.is_gpu) {
    text += cat(" x ", tiling.unroll, ", ", tiling.kept_threads, " x ", tiling.serial_threads,
                " threads");
  }
  if (tiling.tile_size > 0) text += cat(", tiles of ", tiling.tile_size);
  if (tiling.resident) text += target.is_gpu ? ", in registers" : ", on the stack";
  if (tiling.shift != 0) text += ", shifted to align";
  if (tiling.splits > 1) text += cat(", ", tiling.splits, " parts");
  return text;
}

}  // namespace fw
