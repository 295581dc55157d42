#include "schedule/fusion/transposes.h"

#include <cmath>
#include <utility>

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "tiling/analysis/register_tiles.h"
#include "tiling/plan.h"

namespace fw {
namespace {

// The copy takes memory, so it has to bring the time down to this share.
constexpr double kWorthACopy = 0.7;
constexpr int64_t kShortestCrossingStep = 16;
// Addresses this far apart share one set of a CPU's first cache.
constexpr int64_t kCacheWayBytes = 4096;

// Lists the axes that vectors may lie along: the innermost, and that of a store.
std::vector<int> vector_axes_of(const Loop& loop) {
  std::vector<int> axes = {loop.rank() - 1};
  const Op& last = loop.ops.back();
  for (const int axis : axes_in(last.is(OpKind::Store) ? last.index->axes : 0)) {
    if (stride_along(last.index, axis) == 1) push_unique(axes, axis);
  }
  return axes;
}

// Tells whether a load jumps along the axis.
bool crosses(const Loop& loop, const Op& op, int vector_axis) {
  if (!op.is(OpKind::Load) || op.mask != kNone || op.in_bits || op.index->has_indirect ||
      loop.is_tile_program())
    return false;
  const auto step_along = [&](int axis) { return stride_along(op.index, axis).value_or(0)->hint; };
  const bool is_transposed =
      vector_axis == loop.rank() - 1 &&
      std::ranges::any_of(axes_in(op.support), [&](int axis) { return step_along(axis) == 1; });
  return step_along(vector_axis) >= kShortestCrossingStep &&
         (is_transposed || op.support != loop.all_axes());
}

// Lanes that evict each other cost several times the estimate, so then any saving is enough.
double share_worth_a_copy(const Loop& loop, const Op& load, int vector_axis) {
  const int64_t step = (*stride_along(load.index, vector_axis))->hint * size_of(load.dtype);
  return loop.device == kCpu && step % kCacheWayBytes == 0 ? 1 : kWorthACopy;
}

// A GPU looks up the lines of a warp's lanes one at a time, at each use of an operand. Estimates
// leave that out, so that fusion counts on the copy which is made here.
double time_of_lookups(const Loop& loop, const Op& load, const std::vector<Buffer>& buffers,
                       const Target& target) {
  constexpr double kOpsOfLookup = 96;
  if (!target.is_gpu) return 0;
  const auto plan = plan_kernel(at_traced_sizes(loop), buffers, target);
  if (!plan || !is_contraction(Profile(plan->loop, plan->passes, buffers))) return 0;
  const int vector_axis = as<Mapping>(plan->tiling)->vector_axis;
  int64_t step = 0;
  for (const Op& op : plan->loop.ops) {
    if (op.is(OpKind::Load) && op.buffer == load.buffer && plan->passes.is_inner(op))
      step = std::max(step, stride_along(op.index, vector_axis).value_or(0)->hint);
  }
  if (step < kShortestCrossingStep) return 0;
  const double share =
      std::min(1.0, static_cast<double>(step) * size_of(load.dtype) / kGpuLineBytes);
  return static_cast<double>(loop.points(loop.all_axes())->hint) * share * kOpsOfLookup /
         target.ops_per_ns;
}

// If it pays, changes `loop` to read a copy in place of `load`, and gives the loop that makes it.
std::optional<Loop> with_copy(Program& program, Loop& loop, ValueId load, int vector_axis,
                              const Target& target) {
  const Op original = loop.ops[load];
  std::vector<Expr> extents = loop.extents;
  for (const int axis : axes_in(loop.all_axes() & ~original.support)) extents[axis] = 1;
  std::vector<int> order = axes_in(loop.all_axes() & ~axis_bit(vector_axis));
  order.push_back(vector_axis);
  const BufferId copy = program.add({original.dtype, loop.device, Layout::dense(extents, order)});
  const Expr index = program.whole(copy).index();
  LoopBuilder builder(loop.device, extents);
  builder.add({.kind = OpKind::Store,
               .dtype = original.dtype,
               .args = {builder.add(original), kNone, kNone},
               .buffer = copy,
               .index = index,
               .axes = original.support});
  Loop copying = canonical(std::move(builder).finish());
  Loop reading = loop;
  reading.ops[load].buffer = copy;
  reading.ops[load].index = index;
  const auto time_of = [&](const Loop& timed) {
    return estimate_kernel(timed, program.buffers, target).value_or(Estimate{HUGE_VAL}).ns;
  };
  const double before = time_of(loop) + time_of_lookups(loop, original, program.buffers, target);
  const double after = time_of(copying) + time_of(reading) +
                       time_of_lookups(reading, reading.ops[load], program.buffers, target);
  if (after > share_worth_a_copy(loop, original, vector_axis) * before) {
    program.buffers.pop_back();
    return std::nullopt;
  }
  loop = canonical(std::move(reading));
  return copying;
}

}  // namespace

Program transpose_operands(Program program, const Targets& targets) {
  for (Node& node : std::exchange(program.nodes, {})) {
    auto* loop = std::get_if<Loop>(&node.work);
    const bool reduces = loop != nullptr && std::ranges::any_of(loop->ops, &Op::combines_axes);
    for (ValueId id = 0; reduces && id < loop->size(); ++id) {
      for (const int axis : vector_axes_of(*loop)) {
        if (!crosses(*loop, loop->ops[id], axis)) continue;
        auto copying = with_copy(program, *loop, id, axis, targets.of(loop->device));
        if (!copying) continue;
        program.nodes.push_back({std::move(*copying), node.origins, node.waits});
        break;
      }
    }
    program.nodes.push_back(std::move(node));
  }
  return program;
}

}  // namespace fw
