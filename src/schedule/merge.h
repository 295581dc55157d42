#pragma once

#include <variant>

#include "ir/program.h"
#include "schedule/verdict.h"

namespace fw {

// One loop that does the work of both. `second` may read what `first` stores, and then takes it
// from registers. Stores to the buffers that `is_dead` picks are left out.
std::variant<Loop, Refusal> merge_loops(const Loop& first, const Loop& second,
                                        const std::vector<Buffer>& buffers,
                                        const std::function<bool(BufferId)>& is_dead);

}  // namespace fw
