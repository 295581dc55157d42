#include "ir/groups.h"

#include "ir/canonical.h"

namespace fw {
namespace {

std::pair<ValueId, ValueId> add_bounds(LoopBuilder& builder, const View& ends, Expr group) {
  const auto end_of = [&](Expr own) {
    const Op load{.kind = OpKind::Load,
                  .dtype = DType::I32,
                  .buffer = ends.buffer,
                  .index = ends.address(std::vector{own})};
    return builder.cast(builder.add(load), DType::I64);
  };
  const ValueId has_earlier = builder.add({.kind = OpKind::Test, .index = group - 1});
  const ValueId earlier = end_of(max(group - 1, 0));
  const ValueId first =
      builder.apply(OpKind::Select, has_earlier, earlier, builder.constant({}, DType::I64));
  return {first, end_of(group)};
}

}  // namespace

std::optional<Groups> Groups::of(const Loop& loop, ValueId mask) {
  const Op& both = loop.ops[mask];
  if (!both.is(OpKind::And)) return std::nullopt;
  const Op& after = loop.ops[both.args[0]];
  const Op& before = loop.ops[both.args[1]];
  if (!after.is(OpKind::Le) || !before.is(OpKind::Lt) || after.args[1] != before.args[0] ||
      !loop.ops[before.args[0]].is(OpKind::Index))
    return std::nullopt;
  return Groups{after.args[0], before.args[1], loop.ops[before.args[0]].index,
                loop.ops[after.args[0]].support | loop.ops[before.args[1]].support};
}

ValueId add_group_mask(LoopBuilder& builder, const View& ends, Expr group, Expr position) {
  const auto [first, end] = add_bounds(builder, ends, group);
  const ValueId place =
      builder.add({.kind = OpKind::Index, .dtype = DType::I64, .index = position});
  const ValueId is_after = builder.apply(OpKind::Le, first, place);
  return builder.both(is_after, builder.apply(OpKind::Lt, place, end));
}

Loop check_of_groups(const View& ends, DeviceId device) {
  LoopBuilder builder(device, ends.sizes);
  const auto [first, end] = add_bounds(builder, ends, builder.loop().axis(0));
  builder.add({.kind = OpKind::Assert,
               .args = {builder.apply(OpKind::Le, first, end), kNone, kNone},
               .axes = first_axes(1),
               .message = intern_message("the offsets of a grouped matmul must not decrease")});
  return canonical(std::move(builder).finish());
}

}  // namespace fw
