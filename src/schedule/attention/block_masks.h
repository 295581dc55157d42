#pragma once

#include "ir/program.h"

namespace fw {

// Tells each tile program which blocks of scores its masks remove, and which they leave whole.
// Comparisons of coordinates are judged at a block's corners. Anything else is summarised by a loop
// of its own, which layers with the same mask then share.
Program skip_masked_blocks(Program program);

}  // namespace fw
