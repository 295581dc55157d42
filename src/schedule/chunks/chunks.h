// Lowers the peak of memory by computing large temporaries, and all that reads them, in chunks.
#pragma once

#include "schedule/chunks/unroll.h"

namespace fw {

inline constexpr int64_t kLargestWholeBytes = int64_t{512} << 20;

// With `chunk_bytes`, a larger temporary gets chunks of about that size, whatever time that takes.
// Without, only very large ones get any, and only at little cost.
Program work_in_chunks(Program program, const Targets& targets, std::optional<int64_t> chunk_bytes,
                       ChunkedMatmuls matmuls);

}  // namespace fw
