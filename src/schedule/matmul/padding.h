#pragma once

#include "ir/program.h"

namespace fw {

// Lengthens the rows of temporaries that the matmuls at `positions` read or write, where that
// aligns them. Nothing is copied: whatever makes or uses such a buffer skips the gaps.
void pad_rows(Program& program, const std::vector<int>& positions, int visible_outputs);

// Gives a loop that copies `matrix` into a new buffer with aligned rows, and the view of that.
// Gives nothing if its rows are aligned already.
std::optional<std::pair<Loop, View>> aligned_copy(const View& matrix, std::vector<Buffer>& buffers);

}  // namespace fw
