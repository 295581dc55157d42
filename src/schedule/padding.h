#pragma once

#include "ir/program.h"

namespace fw {

// Lengthens the rows of temporaries that the products at `places` read or write, where that aligns
// them. Nothing is copied: whatever makes or uses such a buffer skips the gaps.
void pad_rows(Program& program, const std::vector<int>& places, int visible_outputs);

}  // namespace fw
