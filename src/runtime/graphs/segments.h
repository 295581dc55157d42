#pragma once

#include "ir/cuts.h"
#include "runtime/executor/executable.h"

namespace fw {

// The instructions in [first, end), which one CUDA graph stands for. A graph works in a pool of its
// own, so what the rest of the program needs of it is copied out.
struct Segment {
  // A buffer that has its memory before the graph runs.
  struct Outside {
    BufferId buffer;
    bool may_be_staged;  // If false, each of its addresses needs a graph of its own.
    bool is_changed = false;
    bool is_addressed = false;  // Its layout has been checked.
    bool may_be_absent = true;
    bool has_moved = false;  // Its address has changed, or is expected to.
  };
  struct Result {
    BufferId buffer;
    BufferId storage;
    int outside;  // The index of the outside buffer whose memory it has, or kNone.
  };

  CaptureRange nodes;
  int first;
  int end;
  std::vector<Outside> outside = {};
  std::vector<Result> results = {};
  // Results that are too large to copy. They are allocated first, and so count as outside.
  std::vector<BufferId> allocated_first = {};
  std::vector<BufferId> freed = {};  // The segment frees these outside buffers.
  int64_t pool_bytes = 0;
  bool has_calls = false;
};

// Gives each node's cut. Beyond find_cuts, a call is a cut if a run does not learn its sizes.
std::vector<Cut> cuts_of(const Executable& executable, Capture capture);

// Divides capture ranges into the segments that are worth capturing at given sizes.
class SegmentPlanner {
 public:
  SegmentPlanner(const Executable& executable, Capture capture);

  [[nodiscard]] std::vector<Segment> plan(const Executable& executable, CaptureRange range,
                                          const SizeOf& value_of) const;

 private:
  friend class SegmentBuilder;
  // The positions are indices of instructions.
  struct Life {
    BufferId storage = kNone;
    int defined_at = -1;
    int freed_at = INT32_MAX;
    int storage_freed_at = 0;
    bool is_addressed = false;
  };

  Capture capture_;
  std::vector<Life> lives_;  // Indexed by buffer.
};

}  // namespace fw
