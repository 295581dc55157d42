#pragma once

#include "ir/loop.h"

namespace fw {

// Turns integer arithmetic on coordinates into index expressions, whose bounds are known and whose
// comparisons are tests. What is computed of a choice between two constants becomes such a choice.
// So a mask comes out as its conditions, however it was written.
Loop with_indices_folded(const Loop& loop);

}  // namespace fw
