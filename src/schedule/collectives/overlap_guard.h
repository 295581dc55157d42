#pragma once

#include "ir/link.h"
#include "schedule/dependencies.h"

namespace fw {

// Knows which collectives each node could run beside: those after the last that it needs, and
// before the first that needs it. Fusion narrows that window, and so has a cost.
class OverlapGuard {
 public:
  // A half-open range of collectives, numbered in program order.
  struct Window {
    int begin;
    int end;

    [[nodiscard]] Window shared_with(Window other) const {
      return {std::max(begin, other.begin), std::min(end, other.end)};
    }
  };

  OverlapGuard(const Dependencies& graph, const std::vector<Buffer>& buffers,
               const Communication& communication);

  [[nodiscard]] Window window(NodeId id) const { return windows_[id]; }
  [[nodiscard]] int collectives() const { return static_cast<int>(link_ns_before_.size()) - 1; }
  // Estimates the communication that is exposed if `ns` of the node's work must run with `other`.
  [[nodiscard]] double loss(NodeId id, double ns, NodeId other) const;
  // `id` now stands for `other` too.
  void merge(NodeId id, NodeId other) { windows_[id] = windows_[id].shared_with(windows_[other]); }

 private:
  [[nodiscard]] double link_ns(Window window) const;

  std::vector<Window> windows_;
  std::vector<double> link_ns_before_ = {0};
};

}  // namespace fw
