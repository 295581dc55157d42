#include "ir/tile_program.h"

#include <cmath>
#include <utility>

#include "ir/rewrite.h"

namespace fw {
namespace {

template <class IsSource>
std::vector<bool> following_any(const Loop& loop, const IsSource& is_source) {
  std::vector<bool> follows(loop.ops.size());
  for (ValueId value = 0; value < loop.size(); ++value) {
    follows[value] = is_source(value);
    if (loop.ops[value].combines_axes()) continue;
    for_each_input(loop.ops[value],
                   [&](ValueId input) { follows[value] = follows[value] || follows[input]; });
  }
  return follows;
}

}  // namespace

Loop with_tiles_transposed(const Loop& loop) {
  Loop shape{loop.device, loop.extents, {}};
  std::swap(shape.extents[kRowAxis], shape.extents[kColumnAxis]);
  AxisMap map = AxisMap::identity(shape);
  std::swap(map.values[kRowAxis], map.values[kColumnAxis]);
  std::swap(map.sets[kRowAxis], map.sets[kColumnAxis]);
  LoopBuilder builder(loop.device, shape.extents);
  copy_ops(builder, loop, map, [](ValueId, Op& op) {
    if (op.is(OpKind::Score)) std::swap(op.args[0], op.args[1]);
    return std::nullopt;
  });
  return std::move(builder).finish();
}

std::vector<bool> following(const Loop& loop, ValueId source) {
  return following_any(loop, [&](ValueId value) { return value == source; });
}

std::vector<bool> following_scores(const Loop& loop) {
  return following_any(loop, [&](ValueId value) { return loop.ops[value].is(OpKind::Score); });
}

double real_constant(const Loop& loop, ValueId value) {
  const Op& op = loop.ops[value];
  return op.is(OpKind::Constant) && is_float(op.dtype) ? op.literal.real() : std::nan("");
}

std::vector<bool> linear_in(const Loop& loop, ValueId source, const std::vector<bool>& zeros) {
  const std::vector<bool> follows = following(loop, source);
  std::vector<bool> linear(loop.ops.size());
  const auto is_linear = [&](const Op& op) -> bool {
    const auto [a, b, c] = op.args;
    const auto scales = [&](ValueId x, ValueId by) { return linear[x] && !follows[by]; };
    switch (op.kind) {
      case OpKind::Cast: return linear[a] && is_float(op.dtype);
      case OpKind::Neg: return linear[a];
      case OpKind::Mul: return scales(a, b) || scales(b, a);
      case OpKind::Fma: return (scales(a, b) || scales(b, a)) && linear[c];
      case OpKind::Div: return scales(a, b);
      case OpKind::Add:
      case OpKind::Sub: return linear[a] && linear[b];
      case OpKind::Select: return scales(b, a) && linear[c];
      default: return false;
    }
  };
  for (ValueId value = 0; value < loop.size(); ++value) {
    linear[value] = value == source || real_constant(loop, value) == 0 ||
                    (!zeros.empty() && zeros[value]) || is_linear(loop.ops[value]);
  }
  return linear;
}

ValueId softmax_exponential(const Loop& loop) {
  const std::vector<bool> follows = following_scores(loop);
  for (ValueId value = loop.size() - 1; value >= 0; --value) {
    if (!loop.ops[value].is(OpKind::Exp)) continue;
    const Op& difference = loop.ops[loop.ops[value].args[0]];
    if (!difference.is(OpKind::Sub)) continue;
    const Op& shift = loop.ops[difference.args[1]];
    if (follows[difference.args[0]] && !follows[difference.args[1]] &&
        !shift.is(OpKind::Constant) && (shift.support & kTileAxes) != kTileAxes)
      return value;
  }
  return kNone;
}

}  // namespace fw
