#pragma once

#include "ir/program.h"

namespace fw {

// Removes the stores and calls that no output, commit or effect needs.
Program remove_dead_code(Program program);

// Gives `loop` without its stores to the buffers that `is_dead` picks. It may come out empty.
Loop without_stores(const Loop& loop, const std::function<bool(BufferId)>& is_dead);

}  // namespace fw
