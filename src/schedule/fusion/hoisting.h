#pragma once

#include <set>

#include "ir/lifetimes.h"
#include "schedule/dependencies.h"
#include "support/range_max.h"

namespace fw {

// Follows memory while nodes run ahead of their turn. It knows what the peak would be if all that
// are left ran in their old order.
class Hoisting {
 public:
  Hoisting(const Dependencies& graph, MemoryPlan plan);

  // The first in the old order that has not run.
  [[nodiscard]] NodeId next() const { return next_; }
  [[nodiscard]] int64_t allocated_by(NodeId id) const;
  // The most that is in use from now until the node's old place, if it runs now.
  [[nodiscard]] int64_t peak_if_run(NodeId id);
  void run(NodeId id);

 private:
  // The places from now on at which it is alive, as a half-open range.
  [[nodiscard]] std::pair<int, int> span_of(BufferId storage, NodeId having_run) const;
  void shift(NodeId id, int direction);

  MemoryPlan plan_;
  std::vector<std::vector<BufferId>> storages_of_;  // By node.
  std::vector<std::set<NodeId>> users_left_;        // By storage.
  std::vector<bool> exists_;                        // By storage.
  std::vector<bool> has_run_;
  RangeMax in_use_;
  int64_t live_ = 0;
  NodeId next_ = 0;
};

}  // namespace fw
