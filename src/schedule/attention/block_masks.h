#pragma once

#include "ir/program.h"

namespace fw {

// Tells each tile program which blocks of scores its masks remove, and which they leave whole.
// Comparisons of coordinates are judged at a block's corners. Anything else is summarised by a loop
// of its own, which layers with the same mask then share.
Program skip_masked_blocks(Program program);

// Gives the loops that summarise a tile program's masks, and then itself. It adds their buffers.
std::vector<Loop> with_blocks_skipped(Program& program, const std::vector<const Loop*>& writers,
                                      const Loop& loop);
// Gives each buffer's writer, or null if that is no loop.
std::vector<const Loop*> writing_loops(const std::vector<Node>& nodes, int buffers);

}  // namespace fw
