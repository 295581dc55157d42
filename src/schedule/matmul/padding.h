#pragma once

#include "ir/program.h"

namespace fw {

// Lengthens the rows of temporaries that the products at `places` read or write, where that aligns
// them. Nothing is copied: whatever makes or uses such a buffer skips the gaps.
void pad_rows(Program& program, const std::vector<int>& places, int visible_outputs);

// A loop that copies `matrix` into a new buffer with aligned rows, and the view of that. Nothing if
// its rows are aligned as they are.
std::optional<std::pair<Loop, View>> aligned_copy(const View& matrix, std::vector<Buffer>& buffers);

}  // namespace fw
