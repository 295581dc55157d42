#include "schedule/attention/biases.h"

#include <map>

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "ir/tile_program.h"
#include "schedule/attention/neighbours.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kFewestUses = 4;
// A gathered bias is not in memory yet, so its copy must be small.
constexpr int64_t kMostGatheredElements = 1 << 24;

bool is_shared_bias(const Loop& loop, const Op& op) {
  return op.is(OpKind::Load) && is_float(op.dtype) && op.mask == kNone &&
         (op.support & (kTileAxes | kHeadAxes)) == kTileAxes &&
         kFewestUses * loop.points(op.support)->hint <=
             loop.points(loop.all_axes() & ~kHeadAxes)->hint;
}

// Rounds a bias before the mask that picks it, and no longer afterwards.
Loop with_biases_rounded_first(const Loop& loop) {
  LoopBuilder builder(loop.device, loop.extents);
  const std::function<std::optional<ValueId>(ValueId, DType)> rounded =
      [&](ValueId value, DType type) -> std::optional<ValueId> {
    const Op op = builder.op(value);
    if (is_shared_bias(builder.loop(), op)) return builder.cast(value, type);
    if (!op.is(OpKind::Select)) return std::nullopt;
    const auto yes = rounded(op.args[1], type);
    const auto no = rounded(op.args[2], type);
    if (!yes && !no) return std::nullopt;
    const ValueId first = yes ? *yes : builder.cast(op.args[1], type);
    return builder.apply(OpKind::Select, op.args[0], first,
                         no ? *no : builder.cast(op.args[2], type));
  };
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId, Op& op) {
    return op.is(OpKind::Cast) && is_half(op.dtype) ? rounded(op.args[0], op.dtype) : std::nullopt;
  });
  return std::move(builder).finish();
}

// Gives the value to store for a load: its only user if that rounds it, or else itself, or kNone.
ValueId worth_storing(const Loop& loop, ValueId load, const std::vector<Buffer>& buffers) {
  const Op& op = loop.ops[load];
  if (!is_shared_bias(loop, op) ||
      loop.points(op.support)->hint >
          std::max(kMostGatheredElements, buffers[op.buffer].layout.numel()->hint))
    return kNone;
  // What follows from positions alone is cheap, and its copy would grow with their square.
  const auto needed = loop.needed_by({load});
  bool reads_a_square = false;
  std::vector<ValueId> users;
  for (ValueId id = 0; id < loop.size(); ++id) {
    const Op& other = loop.ops[id];
    if (contains(other.args, load)) users.push_back(id);
    reads_a_square |= needed[id] && other.is(OpKind::Load) && !other.index->has_indirect &&
                      (other.support & kTileAxes) == kTileAxes &&
                      buffers[other.buffer].layout.numel()->hint >= loop.points(kTileAxes)->hint;
  }
  if (!reads_a_square) return kNone;
  if (users.size() == 1 && loop.ops[users[0]].is(OpKind::Cast) && is_half(loop.ops[users[0]].dtype))
    return users[0];
  const bool is_along_lines = !op.index->has_indirect && (stride_along(op.index, kRowAxis) == 1 ||
                                                          stride_along(op.index, kColumnAxis) == 1);
  return is_along_lines ? kNone : load;
}

// Gives the loop that stores `value` to a new buffer, and the load that takes its place.
std::pair<Loop, Op> stored(const Loop& loop, ValueId value, std::vector<Buffer>& buffers) {
  const Op& op = loop.ops[value];
  std::vector<Expr> extents = loop.extents;
  for (const int axis : axes_in(loop.all_axes() & ~op.support)) extents[axis] = 1;
  std::vector<int> order = axes_in(loop.all_axes() & ~kTileAxes);
  extend(order, {kRowAxis, kColumnAxis});
  const Layout layout = Layout::dense(extents, order);
  buffers.push_back({op.dtype, loop.device, layout});
  const Op load{.kind = OpKind::Load,
                .dtype = op.dtype,
                .buffer = count(buffers) - 1,
                .index = View{layout, kNone, 0}.index()};
  LoopBuilder builder(loop.device, extents);
  Op store = load;
  store.kind = OpKind::Store;
  store.args[0] = copy_values(builder, loop, AxisMap::identity(builder.loop()), {value})[0];
  store.axes = op.support;
  builder.add(store);
  return {canonical(std::move(builder).finish()), load};
}

}  // namespace

void copy_shared_biases(Program& program) {
  expand_tile_programs(program, [&](const Loop& given) -> std::vector<Loop> {
    if (given.device == kCpu || given.extents[kColumnAxis]->hint <= kMaskBlock) return {given};
    const Loop loop = with_biases_rounded_first(given);
    std::vector<Loop> loops;
    std::map<ValueId, Op> loads;
    for (ValueId id = 0; id < loop.size(); ++id) {
      const ValueId value = worth_storing(loop, id, program.buffers);
      if (value == kNone) continue;
      auto [copy, load] = stored(loop, value, program.buffers);
      loops.push_back(std::move(copy));
      loads.emplace(value, load);
    }
    if (loads.empty()) return {given};
    loops.push_back(rewritten(loop, [&](ValueId source, Op& op) {
      if (loads.contains(source)) op = loads.at(source);
      return std::nullopt;
    }));
    return loops;
  });
}

}  // namespace fw
