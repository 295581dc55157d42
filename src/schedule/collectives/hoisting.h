#pragma once

#include <set>

#include "ir/lifetimes.h"
#include "schedule/dependencies.h"
#include "support/range_max.h"

namespace fw {

// Tracks live memory while nodes are hoisted. It knows what the peak would be if all remaining
// nodes ran in their old order.
class Hoisting {
 public:
  Hoisting(const Dependencies& graph, MemoryPlan plan);

  // Gives the first node in the old order that has not run.
  [[nodiscard]] NodeId next() const { return next_; }
  [[nodiscard]] int64_t allocated_by(NodeId id) const;
  // Gives the peak from now until the node's old position, if it runs now.
  [[nodiscard]] int64_t peak_if_run(NodeId id);
  void run(NodeId id);

 private:
  // Gives the half-open range of positions, from now on, at which the storage is live.
  [[nodiscard]] std::pair<int, int> span_of(BufferId storage, NodeId having_run) const;
  void shift(NodeId id, int direction);

  MemoryPlan plan_;
  std::vector<std::vector<BufferId>> storages_of_;  // Indexed by node.
  std::vector<std::set<NodeId>> users_left_;        // Indexed by storage.
  std::vector<bool> exists_;                        // Indexed by storage.
  std::vector<bool> has_run_;
  RangeMax in_use_;
  int64_t live_ = 0;
  NodeId next_ = 0;
};

}  // namespace fw
