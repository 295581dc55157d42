#pragma once

#include "ir/program.h"
#include "ir/rewrite.h"

namespace fw {

// A loop that has been copied into a builder already, so that its reductions can be reused.
struct Placed {
  const AxisMap& map;
  const std::vector<ValueId>& values;
};

// The only store to `buffer`, if it is a plain one.
const Op* plain_store(const Loop& loop, BufferId buffer);

// Computes in `builder` what `load` would read from memory, by the ops that `producer` stores it
// with. Fails if those include a reduction or scan that `placed` does not hold for that position.
std::optional<ValueId> recompute(LoopBuilder& builder, const Loop& producer, const Op& load,
                                 const std::vector<Buffer>& buffers,
                                 const Placed* placed = nullptr);

// `consumer`, computing the elements of the `inlined` buffers where it loaded them.
std::optional<Loop> inline_buffers(const Loop& producer, const Loop& consumer,
                                   const std::vector<BufferId>& inlined,
                                   const std::vector<Buffer>& buffers);

// True if an index has outgrown what is worth computing, so that an intermediate is better stored.
bool has_oversized_index(const Loop& loop);

}  // namespace fw
