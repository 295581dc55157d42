#include "schedule/fusion/recompute.h"

#include "ir/canonical.h"
#include "support/containers.h"
#include "symbolic/magnitude.h"

namespace fw {
namespace {

// Each round of reshaping or reflecting can double an index. The magnitude leaves room in 64 bits
// for sizes that are far larger than the traced ones.
constexpr int kMostIndexNodes = 400;
constexpr double kMostIndexMagnitude = 0x1p48;

// Marks what `root` needs, not looking behind reductions, scans and values that have copies.
std::vector<bool> pointwise_cone(const Loop& loop, ValueId root,
                                 const std::vector<ValueId>& copies) {
  std::vector<bool> needed(loop.ops.size());
  needed[root] = true;
  for (ValueId value = root; value >= 0; --value) {
    if (copies[value] != kNone) needed[value] = false;
    if (!needed[value] || loop.ops[value].combines_axes()) continue;
    for_each_input(loop.ops[value], [&](ValueId input) { needed[input] = true; });
  }
  return needed;
}

bool is_safe_unmasked(const Op& load, const Buffer& buffer) {
  return !load.index->has_within && !load.index->has_indirect && buffer.layout.is_dense() &&
         is_in_range(load.index, buffer.layout.numel());
}

}  // namespace

bool has_oversized_index(const Loop& loop) {
  return std::ranges::any_of(loop.ops, [](const Op& op) {
    return is_larger_than(op.index, kMostIndexNodes) ||
           (op.index->has_division && typical_magnitude(op.index) > kMostIndexMagnitude);
  });
}

const Op* plain_store(const Loop& loop, BufferId buffer) {
  const Op* found = nullptr;
  for (const Op& op : loop.ops) {
    if (!op.is(OpKind::Store) || op.buffer != buffer) continue;
    if (found != nullptr || op.is_scatter() || op.mask != kNone) return nullptr;
    found = &op;
  }
  return found;
}

std::vector<ValueId>& Recomputer::copies_at(const std::vector<Expr>& point, ValueId mask) {
  for (Copies& known : copies_) {
    if (known.mask == mask && known.point == point) return known.values;
  }
  copies_.push_back({point, mask, std::vector<ValueId>(producer_.ops.size(), kNone)});
  return copies_.back().values;
}

ValueId Recomputer::combined_at(ValueId value, const std::vector<Expr>& point, const Op& load) {
  if (placed_ == nullptr) return kNone;
  const Op& source = producer_.ops[value];
  std::vector<Expr> moved = placed_->map.values;
  for (const int axis : axes_in(source.support)) moved[axis] = point[axis];
  if (moved == placed_->map.values) return placed_->values[value];
  if (!placed_->repeats_dots || !source.is(OpKind::Dot) || load.mask != kNone ||
      load.index->has_indirect)
    return kNone;
  const auto needed = producer_.needed_by({value});
  for (ValueId id = 0; id < value; ++id) {
    if (needed[id] && producer_.ops[id].combines_axes()) return kNone;
  }
  return copy_values(builder_, producer_, {moved, placed_->map.sets}, {value})[0];
}

std::optional<ValueId> Recomputer::value_of(const Op& load) {
  const Op* store = plain_store(producer_, load.buffer);
  if (store == nullptr || store->in_bits != load.in_bits || buffers_[load.buffer].updates != kNone)
    return std::nullopt;
  if (placed_ != nullptr && substitute_axes(store->index, placed_->map.values) == load.index) {
    return placed_->values[store->args[0]];
  }
  const auto point = point_accessing(producer_, store->index, store->axes, load.index,
                                     buffers_[load.buffer].layout.numel());
  if (!point) return std::nullopt;

  std::vector<ValueId>& copies = copies_at(point->values, load.mask);
  const auto cone = pointwise_cone(producer_, store->args[0], copies);
  for (ValueId value = 0; value <= store->args[0]; ++value) {
    if (!cone[value]) continue;
    const Op& source = producer_.ops[value];
    if (source.combines_axes()) {
      copies[value] = combined_at(value, point->values, load);
      if (copies[value] == kNone) return std::nullopt;
      continue;
    }
    Op op = with_inputs(source, copies);
    op.index = substitute_axes(op.index, point->values);
    const bool needs_mask =
        load.mask != kNone && (op.is(OpKind::CheckIndex) ||
                               (op.is(OpKind::Load) && !is_safe_unmasked(op, buffers_[op.buffer])));
    if (needs_mask) op.mask = builder_.both(op.mask, load.mask);
    copies[value] = builder_.add(op);
  }
  builder_.keep_checks_of(load.index, copies[store->args[0]]);
  return copies[store->args[0]];
}

std::optional<Loop> inline_buffers(const Loop& producer, const Loop& consumer,
                                   const std::vector<BufferId>& inlined,
                                   const std::vector<Buffer>& buffers) {
  LoopBuilder builder(consumer.device, consumer.extents);
  Recomputer recomputer(builder, producer, buffers);
  bool failed = false;
  copy_ops(builder, consumer, AxisMap::identity(consumer),
           [&](ValueId, Op& op) -> std::optional<ValueId> {
             if (failed || !op.is(OpKind::Load) || !contains(inlined, op.buffer))
               return std::nullopt;
             const auto value = recomputer.value_of(op);
             failed = !value;
             return value;
           });
  return failed ? std::nullopt : std::optional(canonical(std::move(builder).finish()));
}

}  // namespace fw
