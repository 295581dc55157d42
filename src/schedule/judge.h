#pragma once

#include <variant>

#include "schedule/dependencies.h"
#include "schedule/verdict.h"
#include "tiling/target.h"

namespace fw {

// A loop's replacement. An empty loop means that the node goes away.
struct Change {
  NodeId node;
  Loop loop;
  double ns;
};

struct Accept {
  double saved_ns = 0;
  std::vector<Change> changes;
};

using Verdict = std::variant<Accept, Refusal>;

// Decides whether a fusion is legal, whether a tiling covers it, and what it saves.
class Judge {
 public:
  // `times` holds the cost of each loop as it stands.
  Judge(const Program& program, const Dependencies& graph, const Targets& targets,
        const std::vector<double>& times);

  // The change is for `earlier`; `later` goes away.
  [[nodiscard]] Verdict merging(NodeId earlier, NodeId later) const;
  // Recomputing the buffer in the loops that read it.
  [[nodiscard]] Verdict inlining(BufferId buffer) const;
  [[nodiscard]] std::variant<double, Refusal> time_of(const Loop& loop) const;
  // True if nothing but `readers` needs the buffer.
  [[nodiscard]] bool is_needed_only_by(BufferId buffer, const std::vector<NodeId>& readers) const;

 private:
  // `a` is the earlier one.
  [[nodiscard]] std::optional<Refusal> check_placement(NodeId a, NodeId b) const;
  [[nodiscard]] Verdict inlining_all(const std::vector<BufferId>& inlined) const;
  [[nodiscard]] bool updates_in_place(NodeId id) const;

  const Program& program_;
  const Dependencies& graph_;
  const Targets& targets_;
  const std::vector<double>& times_;
  std::vector<bool> escaping_;
  std::vector<BufferId> committed_to_;  // By buffer.
};

}  // namespace fw
