#pragma once

#include <optional>

#include "ir/loop.h"

namespace fw {

// The operand of a softmax's exponential, as a value of moderate size times a positive constant.
// One fused multiply-add can then scale and shift it.
struct Scaled {
  ValueId value;
  double factor = 1;
  ValueId kept = kNone;  // Where this is false, the operand is -inf.
};

std::optional<Scaled> as_scaled(const Loop& loop, ValueId x, bool is_tile_whole);

}  // namespace fw
