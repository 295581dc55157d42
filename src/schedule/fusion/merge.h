#pragma once

#include <variant>

#include "ir/program.h"
#include "schedule/fusion/verdict.h"

namespace fw {

// Gives loops that do the work of both. `second` may read what `first` stores, and then takes it
// from registers. Stores to the buffers that `is_dead` picks are left out.
//
// The first result pairs the axes so that shared buffers are walked in step. If that moves any and
// the loops have one shape, a second result keeps the axes as they are.
using Merged = std::variant<Loop, Refusal>;
std::vector<Merged> merge_loops(const Loop& first, const Loop& second,
                                const std::vector<Buffer>& buffers,
                                const std::function<bool(BufferId)>& is_dead);

}  // namespace fw
