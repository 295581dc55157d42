// Writes a group's nodes once for each chunk.
#pragma once

#include "schedule/chunks/group.h"
#include "tiling/target.h"

namespace fw {

struct Unrolled {
  Program program;
  int first;  // The chunks' nodes are those from `first` up to `end`.
  int end;
  double added_ns;
};

// Gives nothing if a chunk of some member has no kernel. `may_generate` is for matmuls.
std::optional<Unrolled> unroll(const Program& program, const ChunkGroup& group, int64_t length,
                               const Targets& targets, bool may_generate);

}  // namespace fw
