#pragma once

#include "ir/lifetimes.h"
#include "schedule/dependencies.h"
#include "support/range_max.h"

namespace fw {

// Tracks live memory while loops fuse. It looks at the calls alone: they stay where they are, and a
// temporary that fusion will remove is rarely live at one. The calls divide the program into
// sections, and a fusion matters only if it moves work from one into another. A generated matmul
// counts as a loop that a call follows.
class PeakGuard {
 public:
  PeakGuard(const Dependencies& graph, const Storages& storages, int buffers);

  // What a loop is about to become. One that goes away uses nothing.
  struct Edit {
    NodeId node;
    int section;
    std::vector<BufferId> reads = {};
    std::vector<BufferId> writes = {};
  };

  [[nodiscard]] int section(NodeId id) const { return sections_[id]; }
  // Gives the first and the last section in which one loop can do the work of both. If the first
  // lies after the last, other work has to move to make room.
  [[nodiscard]] std::pair<int, int> room_for(NodeId earlier, NodeId later) const;
  [[nodiscard]] int64_t first_peak() const { return first_peak_; }
  [[nodiscard]] int64_t peak() const { return in_use_.largest(); }
  [[nodiscard]] int64_t peak_after(const std::vector<Edit>& edits) const;
  // Call this before the graph changes.
  void apply(const std::vector<Edit>& edits);

 private:
  // The calls at which a buffer is live, as a half-open range.
  using Span = std::pair<int, int>;
  using Spans = std::vector<std::pair<BufferId, Span>>;

  [[nodiscard]] int64_t weight(BufferId id) const;
  [[nodiscard]] int section_after(NodeId id) const;
  [[nodiscard]] Span span_of(BufferId id, const std::vector<Edit>& edits) const;
  [[nodiscard]] Spans spans_after(const std::vector<Edit>& edits) const;
  void shift(const Spans& changed, int direction) const;

  const Dependencies& graph_;
  const Storages& storages_;
  std::vector<int> sections_;  // For each node, the number of calls before it.
  int calls_ = 0;
  std::vector<Span> spans_;  // Indexed by buffer.
  mutable RangeMax in_use_;  // A query undoes what it tries.
  int64_t first_peak_ = 0;
};

}  // namespace fw
