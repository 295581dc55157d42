#include "tiling/cpu/lanes.h"

#include "support/containers.h"

namespace fw {
namespace {

constexpr double kOpsOfMask = 3;
constexpr double kOpsOfNearGather = 16;
constexpr double kOpsForEachLane = 2;
constexpr double kOpsOfRandomBlocks = 200;

// Gives the further instructions for one vector of an access.
double ops_of_access(const Loop& loop, ValueId id, const Mapping& mapping) {
  const Op& op = loop.ops[id];
  const int axis = mapping.vector_axis;
  const bool is_indirect = has_axis(indirect_axes(loop, op), axis);
  const auto step = stride_along(op.index, axis);
  const bool is_regular = step && !is_indirect;
  const bool is_masked = op.mask != kNone && has_axis(loop.ops[op.mask].support, axis);
  const double lane_by_lane = kOpsForEachLane * mapping.vector_width;
  if (!is_masked && is_regular && (*step == 0 || step->constant() == 1)) return 0;
  if (op.is(OpKind::Store)) {
    const int sources = count(interleaved_stores(loop, id, axis));
    return sources > 0 ? sources - 1 : lane_by_lane;
  }
  const double mask = is_masked ? kOpsOfMask : 0;
  if (step && !is_indirect && is_shuffled_step(*step))
    return mask + 2 * static_cast<double>(std::abs((*step)->number) - 1);
  const auto is_near = [&](const Term& term) {
    const Op part{.index = term.monomial};
    return !has_axis(term.monomial->axes | indirect_axes(loop, part), axis) ||
           may_be_near(loop, term);
  };
  const bool is_shuffled = !is_regular && std::ranges::all_of(op.index.terms(), is_near);
  return mask + (is_shuffled ? std::min(kOpsOfNearGather, lane_by_lane) : lane_by_lane);
}

}  // namespace

bool is_shuffled_step(Expr step) {
  return step.constant() && step != 0 && std::abs(step->number) <= kLongestShuffledStep;
}

bool may_be_near(const Loop& loop, const Term& term) {
  // Positions that need a check are the user's, and as a rule lie anywhere.
  const auto is_given = [&](ValueId id) { return loop.ops[id].may_raise(); };
  return std::abs(term.coefficient) <= 2 && !term.monomial.is(Expr::Kind::Product) &&
         std::ranges::none_of(indirects_in(term.monomial), is_given);
}

std::vector<ValueId> interleaved_stores(const Loop& loop, ValueId store, int vector_axis) {
  const Op& own = loop.ops[store];
  const int64_t step = stride_along(own.index, vector_axis).value_or(0).constant().value_or(0);
  if (step < 2 || step > kMostInterleaved || own.in_bits || !reduced_axis_sets(loop).empty())
    return {};
  std::vector<std::pair<int64_t, ValueId>> found;
  for (ValueId id = 0; id < loop.size(); ++id) {
    const Op& op = loop.ops[id];
    if (!op.is(OpKind::Store) || op.buffer != own.buffer) continue;
    const auto distance = (op.index - own.index).constant();
    if (!distance || op.is_scatter() || op.mask != kNone || op.axes != own.axes) return {};
    found.emplace_back(*distance, id);
  }
  std::ranges::sort(found);
  std::vector<ValueId> stores;
  for (const auto& [distance, id] : found) {
    if (distance != found[0].first + count(stores)) return {};
    stores.push_back(id);
  }
  return count(stores) == step ? stores : std::vector<ValueId>();
}

double ops_to_move_lanes(const Profile& profile, const Mapping& mapping) {
  if (mapping.vector_width == 1) return 0;
  // A strip of several vectors loads at each step what a single one would keep in registers.
  const bool walks_strips =
      profile.passes.reduced != 0 && !mapping.is_along_rows() && mapping.unroll > 1;
  const auto is_reloaded = walks_strips ? profile.loop.needed_by(profile.passes.roots[0])
                                        : std::vector<bool>(profile.loop.ops.size());
  double ops = 0;
  for (const Access& access : profile.accesses) {
    const Op& op = profile.loop.ops[access.value];
    if (!has_axis(op.support, mapping.vector_axis)) continue;
    const bool is_hoisted =
        profile.passes.reduced != 0 && !profile.passes.is_inner(op) && !is_reloaded[access.value];
    const AxisSet runs = profile.loop.all_axes() & ~(is_hoisted ? profile.passes.reduced : 0);
    ops += profile.points(runs) * ops_of_access(profile.loop, access.value, mapping);
  }
  return ops;
}

double ops_to_draw_across(const Profile& profile, const Mapping& mapping) {
  const auto draws_across = [&](const Op& op) {
    return op.is(OpKind::Random) && has_axis(op.index->axes, mapping.vector_axis) &&
           stride_along(op.index, mapping.vector_axis).value_or(1)->hint > kLongestShuffledStep;
  };
  if (mapping.vector_axis == kNone) return 0;
  return static_cast<double>(std::ranges::count_if(profile.loop.ops, draws_across)) *
         profile.points(profile.loop.all_axes()) * kOpsOfRandomBlocks * mapping.vector_width;
}

}  // namespace fw
