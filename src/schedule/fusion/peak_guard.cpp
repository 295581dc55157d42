#include "schedule/fusion/peak_guard.h"

#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kSmallestThatCounts = 16 << 10;

bool is_landmark(const Node& node) {
  return node.call() != nullptr && (!node.call()->is<HostCall>() || node.call()->is<ControlFlow>());
}

}  // namespace

PeakGuard::PeakGuard(const Dependencies& graph, const Storages& storages, int buffers)
    : graph_(graph), storages_(storages), spans_(buffers), in_use_(0) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    sections_.push_back(calls_);
    calls_ += is_landmark(graph.node(id)) || graph.node(id).has_dot() ? 1 : 0;
  }
  in_use_ = RangeMax(calls_);
  for (BufferId id = 0; id < buffers; ++id) {
    if (weight(id) == 0) continue;
    spans_[id] = span_of(id, {});
    in_use_.add(spans_[id].first, spans_[id].second, weight(id));
  }
  first_peak_ = peak();
}

// Versions of a buffer follow one another, so each counts while it lives. Parts and views do not.
int64_t PeakGuard::weight(BufferId id) const {
  const bool counts = calls_ > 0 && storages_.bytes(id) >= kSmallestThatCounts &&
                      graph_.buffer(id).part_of == kNone && graph_.buffer(id).aliases == kNone;
  return counts ? storages_.bytes(id) : 0;
}

int PeakGuard::section_after(NodeId id) const {
  return sections_[id] + (is_landmark(graph_.node(id)) ? 1 : 0);
}

std::pair<int, int> PeakGuard::room_for(NodeId earlier, NodeId later) const {
  auto [first, last] = std::pair<int, int>(std::minmax(sections_[earlier], sections_[later]));
  if (first == last) return {first, last};
  for (const NodeId id : graph_.predecessors(later)) first = std::max(first, section_after(id));
  for (const NodeId id : graph_.successors(earlier)) last = std::min(last, sections_[id]);
  return {first, last};
}

PeakGuard::Span PeakGuard::span_of(BufferId id, const std::vector<Edit>& edits) const {
  const auto stays = [&](NodeId node) {
    return std::ranges::find(edits, node, &Edit::node) == edits.end();
  };
  const NodeId writer = graph_.writer(id);
  Span span{calls_, storages_.escapes(id) ? calls_ : 0};
  if (writer == kNone && storages_.is_input(id)) span.first = 0;
  if (writer != kNone && stays(writer)) span.first = sections_[writer];
  for (const NodeId reader : graph_.readers(id)) {
    if (stays(reader)) span.second = std::max(span.second, section_after(reader));
  }
  for (const Edit& edit : edits) {
    if (contains(edit.writes, id)) span.first = edit.section;
    if (contains(edit.reads, id)) span.second = std::max(span.second, edit.section);
  }
  return span;
}

PeakGuard::Spans PeakGuard::spans_after(const std::vector<Edit>& edits) const {
  std::vector<BufferId> touched;
  for (const Edit& edit : edits) {
    for (const auto* buffers :
         {&edit.reads, &edit.writes, &graph_.reads(edit.node), &graph_.writes(edit.node)})
      extend(touched, *buffers);
  }
  sort_unique(touched);
  Spans changed;
  for (const BufferId id : touched) {
    if (weight(id) > 0) changed.emplace_back(id, span_of(id, edits));
  }
  return changed;
}

void PeakGuard::shift(const Spans& changed, int direction) const {
  for (const auto& [id, span] : changed) {
    if (span == spans_[id]) continue;
    in_use_.add(spans_[id].first, spans_[id].second, -direction * weight(id));
    in_use_.add(span.first, span.second, direction * weight(id));
  }
}

int64_t PeakGuard::peak_after(const std::vector<Edit>& edits) const {
  const Spans changed = spans_after(edits);
  shift(changed, 1);
  const int64_t after = peak();
  shift(changed, -1);
  return after;
}

void PeakGuard::apply(const std::vector<Edit>& edits) {
  const Spans changed = spans_after(edits);
  shift(changed, 1);
  for (const auto& [id, span] : changed) spans_[id] = span;
  for (const Edit& edit : edits) sections_[edit.node] = edit.section;
}

}  // namespace fw
