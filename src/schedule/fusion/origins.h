// Keeps each loop's list of operators true after fusion.
#pragma once

#include "ir/program.h"

namespace fw {

// Inlining one result of a loop hands its readers all the loop's operators. This knows the dataflow
// before fusion, and so can take back those that a loop does not run.
class OriginPruner {
 public:
  explicit OriginPruner(const Program& unfused);

  [[nodiscard]] Program prune(Program fused) const;

 private:
  struct Source {
    std::vector<int> origins;
    std::vector<BufferId> reads;
  };

  [[nodiscard]] std::vector<int> origins_run_by(const Node& node) const;

  std::vector<Source> sources_;  // Indexed by unfused node.
  std::vector<int> writers_;     // Indexed by buffer.
};

}  // namespace fw
