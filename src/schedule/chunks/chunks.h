// Lowers the peak of memory by computing large temporaries, and all that reads them, in chunks.
#pragma once

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// With `chunk_bytes`, a larger temporary gets chunks of about that size, whatever time that takes.
// Without, only very large ones get any, and only at little cost. `may_generate` is for matmuls.
Program work_in_chunks(Program program, const Targets& targets, std::optional<int64_t> chunk_bytes,
                       bool may_generate);

}  // namespace fw
