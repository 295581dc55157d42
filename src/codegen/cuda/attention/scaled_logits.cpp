#include "codegen/cuda/attention/scaled_logits.h"

#include <cmath>

#include "ir/tile_program.h"

namespace fw {
namespace {

// Looks through what a whole tile's shortcuts make constant.
ValueId in_whole_tile(const Loop& loop, ValueId value) {
  const Op& op = loop.ops[value];
  const auto constant_at = [&](int arg) -> const Op* {
    ValueId operand = in_whole_tile(loop, op.args[arg]);
    while (loop.ops[operand].is(OpKind::Cast))
      operand = in_whole_tile(loop, loop.ops[operand].args[0]);
    return loop.ops[operand].is(OpKind::Constant) ? &loop.ops[operand] : nullptr;
  };
  if (op.is(OpKind::Shortcut)) return op.args[1];
  if (const Op* known = op.is(OpKind::Select) ? constant_at(0) : nullptr)
    return in_whole_tile(loop, op.args[known->literal != Scalar() ? 1 : 2]);
  if (const Op* known = op.is(OpKind::Add) ? constant_at(1) : nullptr;
      known != nullptr && known->literal == Scalar())
    return in_whole_tile(loop, op.args[0]);
  return value;
}

// Tells whether a value is free of anything that could be a mask, and is not rounded as eager's is.
bool is_moderate(const Loop& loop, ValueId value, int depth = 4) {
  constexpr double kLargestConstant = 1000;
  const Op& op = loop.ops[in_whole_tile(loop, value)];
  if (op.is(OpKind::Score) || op.is(OpKind::Tanh)) return true;
  if (op.is(OpKind::Constant)) return std::abs(op.literal.real()) < kLargestConstant;
  if (op.is(OpKind::Cast) && loop.ops[op.args[0]].is(OpKind::Index)) return true;
  const auto is_small = [&](ValueId operand) {
    const bool is_slope = op.is(OpKind::Mul) && loop.ops[operand].support != 0 &&
                          (loop.ops[operand].support & kTileAxes) == 0;
    return is_slope || is_moderate(loop, operand, depth - 1);
  };
  return depth > 0 && op.kind >= OpKind::Add && op.kind <= OpKind::Mul && is_small(op.args[0]) &&
         is_small(op.args[1]);
}

std::optional<Scaled> without_masks(const Loop& loop, ValueId x) {
  Scaled scaled{in_whole_tile(loop, x)};
  while (loop.ops[scaled.value].is(OpKind::Mul) &&
         real_constant(loop, loop.ops[scaled.value].args[1]) > 0) {
    scaled.factor *= real_constant(loop, loop.ops[scaled.value].args[1]);
    scaled.value = in_whole_tile(loop, loop.ops[scaled.value].args[0]);
  }
  return is_moderate(loop, scaled.value) && std::isfinite(scaled.factor) ? std::optional(scaled)
                                                                         : std::nullopt;
}

}  // namespace

std::optional<Scaled> as_scaled(const Loop& loop, ValueId x, bool is_tile_whole) {
  if (is_tile_whole) return without_masks(loop, x);
  const auto [kept, unmasked, other] = loop.ops[x].args;
  const bool masks = loop.ops[x].is(OpKind::Select) && real_constant(loop, other) == -HUGE_VAL;
  const std::vector<bool> needed = loop.needed_by({masks ? unmasked : x});
  for (ValueId value = 0; value < loop.size(); ++value) {
    if (needed[value] && loop.ops[value].is(OpKind::Shortcut)) return std::nullopt;
  }
  auto scaled = without_masks(loop, masks ? unmasked : x);
  if (scaled && masks) scaled->kept = kept;
  return scaled;
}

}  // namespace fw
