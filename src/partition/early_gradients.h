// Finds gradients that the forward can compute, so that it need not save a large tensor for them.
#pragma once

#include "partition/costs.h"

namespace fw {

// `usual` is what would be saved otherwise. `chunk_bytes` means the same as for work_in_chunks.
std::optional<EarlyGradients> find_early_gradients(const JointGraph& joint, const Lowered& lowered,
                                                   const PartitionCosts& costs,
                                                   const Partition& usual,
                                                   std::optional<int64_t> chunk_bytes);

}  // namespace fw
