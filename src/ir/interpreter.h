#pragma once

#include <span>

#include "ir/loop.h"

namespace fw {

// Runs `loop` on host memory, one op at a time over its whole support: slow, and plain enough to
// be the reference for generated code. memory[b] is the first element of buffer b.
// Throws Error with the op's message when an assert or an index check fails.
void interpret(const Loop& loop, std::span<void* const> memory, std::span<const int64_t> symbols);

}  // namespace fw
