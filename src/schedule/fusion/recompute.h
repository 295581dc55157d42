#pragma once

#include "ir/program.h"
#include "ir/rewrite.h"

namespace fw {

// A loop that has been copied into a builder already, so that its reductions can be reused.
struct Placed {
  const AxisMap& map;
  const std::vector<ValueId>& values;
  bool repeats_dots;  // A dot may be computed at other points too, as the halves of a gate need.
};

// Finds the only store to `buffer`, if it is neither masked nor a scatter.
const Op* plain_store(const Loop& loop, BufferId buffer);

// Computes in one loop what another has stored.
class Recomputer {
 public:
  Recomputer(LoopBuilder& builder, const Loop& producer, const std::vector<Buffer>& buffers,
             const Placed* placed = nullptr)
      : builder_(builder), producer_(producer), buffers_(buffers), placed_(placed) {}

  // Computes what `load` would read from memory, by the ops that the producer stores it
  // with. Fails if those include a reduction or scan that `placed` cannot give for that position.
  std::optional<ValueId> value_of(const Op& load);

 private:
  // The producer's values at one point. Loads of its many results would else each walk all of it.
  struct Copies {
    std::vector<Expr> point;
    ValueId mask;
    std::vector<ValueId> values;
  };
  std::vector<ValueId>& copies_at(const std::vector<Expr>& point, ValueId mask);

  // Gives a reduction or scan of the producer at `point`, or kNone.
  ValueId combined_at(ValueId value, const std::vector<Expr>& point, const Op& load);

  LoopBuilder& builder_;
  const Loop& producer_;
  const std::vector<Buffer>& buffers_;
  const Placed* placed_;
  std::vector<Copies> copies_;
};

// Rewrites `consumer` to compute the elements of the `inlined` buffers where it loaded them.
std::optional<Loop> inline_buffers(const Loop& producer, const Loop& consumer,
                                   const std::vector<BufferId>& inlined,
                                   const std::vector<Buffer>& buffers);

// Tells whether an index has grown so large that an intermediate is better stored.
bool has_oversized_index(const Loop& loop);

}  // namespace fw
