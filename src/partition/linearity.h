// Finds what a backward computes as a multiple of one of its inputs.
#pragma once

#include "ir/program.h"

namespace fw {

// Marks the buffers that are c times as large if `source` is, but for rounding. None of them passes
// through a type with less range than float32, in which a loss scale matters.
std::vector<bool> proportional_to(const Program& program, BufferId source);

}  // namespace fw
