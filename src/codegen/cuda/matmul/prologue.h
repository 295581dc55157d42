#pragma once

#include "codegen/cuda/matmul/writer.h"

namespace fw {

// Has the block wait for the launch before, and compute its whole left operand into `kept`. The
// first block also runs the prologue's effects.
void wait_and_keep_left(MatmulWriter& mm, const MatmulTile& tile);

}  // namespace fw
