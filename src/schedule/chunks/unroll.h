// Writes a group's nodes once for each chunk.
#pragma once

#include "schedule/chunks/group.h"
#include "tiling/target.h"

namespace fw {

// With more chunks than this, no sum is carried in a half type. Two add a fifth to its error.
inline constexpr int64_t kMostRoundedSums = 2;

// What may become of a group's matmuls.
struct ChunkedMatmuls {
  bool may_generate;
  // The sums of outputs from this one on may be rounded after each chunk: they are early gradients.
  int first_rounded_output;
};

struct Unrolled {
  Program program;
  int first;  // The chunks' nodes are those from `first` up to `end`.
  int end;
  double added_ns;
};

// Gives nothing if a chunk of some member has no kernel.
std::optional<Unrolled> unroll(const Program& program, const ChunkGroup& group, int64_t length,
                               const Targets& targets, ChunkedMatmuls matmuls);

}  // namespace fw
