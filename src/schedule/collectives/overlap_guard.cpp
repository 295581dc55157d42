#include "schedule/collectives/overlap_guard.h"

namespace fw {

OverlapGuard::OverlapGuard(const Dependencies& graph, const std::vector<Buffer>& buffers,
                           const Communication& communication)
    : windows_(graph.size(), {0, INT32_MAX}) {
  for (NodeId id = 0; communication.overlaps && id < graph.size(); ++id) {
    if (!graph.node(id).is<Collective>()) continue;
    windows_[id].end = collectives();
    link_ns_before_.push_back(link_ns_before_.back() +
                              communication.ns(*graph.node(id).call(), buffers));
  }
  if (collectives() == 0) return;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const NodeId start = graph.awaited_by(id); start != kNone)
      windows_[id].begin = windows_[start].end + 1;
    for (const NodeId before : graph.predecessors(id))
      windows_[id].begin = std::max(windows_[id].begin, windows_[before].begin);
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    windows_[id].end = std::min(windows_[id].end, collectives());
    for (const NodeId next : graph.successors(id))
      windows_[id].end = std::min(windows_[id].end, windows_[next].end);
  }
}

double OverlapGuard::link_ns(Window window) const {
  return std::max(0.0, link_ns_before_[window.end] - link_ns_before_[window.begin]);
}

double OverlapGuard::loss(NodeId id, double ns, NodeId other) const {
  if (collectives() == 0) return 0;
  const double whole = link_ns(windows_[id]);
  const double lost = whole - link_ns(windows_[id].shared_with(windows_[other]));
  // The work can hide only one of them, and might have been spent on any.
  return lost > 0 ? std::min(ns, lost) * lost / whole : 0;
}

}  // namespace fw
