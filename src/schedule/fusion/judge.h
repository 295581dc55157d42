#pragma once

#include <variant>

#include "schedule/collectives/overlap_guard.h"
#include "schedule/fusion/peak_guard.h"
#include "schedule/fusion/verdict.h"
#include "schedule/settings.h"
#include "tiling/plan.h"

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
  std::vector<PeakGuard::Edit> edits = {};  // It is empty if no lifetime changes much.
  bool runs_late = false;                   // A merge runs nearer to the second loop's position.
};

using Verdict = std::variant<Accept, Refusal>;

// Decides whether a fusion is legal, whether a tiling covers it, and what it saves.
class Judge {
 public:
  // `times` holds the cost of each loop as it stands.
  Judge(const Program& program, const Dependencies& graph, const PeakGuard& guard,
        const OverlapGuard& overlap, const FusionSettings& settings,
        const std::vector<double>& times);

  // Judges a merge, in which `earlier` takes the fused loop and `later` goes away.
  [[nodiscard]] Verdict merging(NodeId earlier, NodeId later) const;
  // Judges recomputing the buffer in the loops that read it.
  [[nodiscard]] Verdict inlining(BufferId buffer) const;
  // Gives nothing if no tiling covers the loop.
  [[nodiscard]] std::optional<Estimate> cost_of(const Loop& loop) const;
  // Gives the part of that cost that is a surcharge on arithmetic.
  [[nodiscard]] double surcharge_on(const Loop& loop) const;
  // Tells whether nothing but `readers`, which are sorted, needs the buffer.
  template <class Nodes = std::initializer_list<NodeId>>
  [[nodiscard]] bool is_needed_only_by(BufferId buffer, const Nodes& readers) const {
    return !escaping_[buffer] && std::ranges::includes(readers, graph_.readers(buffer));
  }

 private:
  // `a` is the earlier node.
  [[nodiscard]] std::optional<Refusal> check_placement(NodeId a, NodeId b) const;
  [[nodiscard]] Verdict merging_into(Loop loop, NodeId earlier, NodeId later) const;
  [[nodiscard]] Verdict inlining_all(const std::vector<BufferId>& inlined) const;
  // Tells whether `id` updates a buffer in a way that rules out a merge with `other`.
  [[nodiscard]] bool must_update_alone(NodeId id, NodeId other) const;
  [[nodiscard]] std::variant<Estimate, Refusal> cost_of_fused(const Loop& loop) const;
  [[nodiscard]] double measured_saving(double estimated, NodeId a, NodeId b,
                                       const Loop& fused) const;
  [[nodiscard]] bool undoes_overlap(double saved_ns, double lost_ns) const {
    return lost_ns > 0 && settings_.weight_of_overlap * lost_ns >= saved_ns;
  }
  // Refuses what raises the peak by more than its saving is worth.
  [[nodiscard]] Verdict within_memory(Accept accept, DeviceId device) const;

  const Program& program_;
  const Dependencies& graph_;
  const PeakGuard& guard_;
  const OverlapGuard& overlap_;
  const FusionSettings& settings_;
  const std::vector<double>& times_;
  std::vector<bool> escaping_;
  std::vector<BufferId> committed_to_;  // Indexed by buffer.
};

}  // namespace fw
