#pragma once

#include "codegen/generated.h"

namespace fw {

// An entry works on the items in [begin, end). A failed check stores its message in `failure`.
// Bit i of `streams` lets it bypass the cache for the buffer Generated::streamed[i].
using CpuEntry = void (*)(void* const* buffers_and_workspace, const int64_t* symbols, int64_t begin,
                          int64_t end, void* scratch, unsigned streams, const char** failure);

Generated generate_cpu(const Kernel& kernel, const Plan& plan, const Target& target);

// A whole translation unit.
std::string cpu_source(const Generated& code);

}  // namespace fw
