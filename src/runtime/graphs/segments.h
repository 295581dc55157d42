#pragma once

#include "ir/cuts.h"
#include "runtime/graphs/lives.h"

namespace fw {

// The instructions in [first, end), which one CUDA graph stands for. A graph works in a pool of its
// own, so what the rest of the program needs of it is copied out. It *borrows* the memory of large
// buffers from the host's allocator, and serves only as long as that gives the same addresses.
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
  // These are allocated before it runs, and so count as outside.
  std::vector<BufferId> borrowed = {};
  std::vector<Tenant> tenants = {};
  int64_t workspace_bytes = 0;       // It borrows this many for its kernels.
  std::vector<BufferId> freed = {};  // The segment frees these outside buffers.
  int64_t pool_bytes = 0;
  int64_t copied_bytes = 0;
  int64_t borrowed_bytes = 0;
  bool has_calls = false;
};

// Gives each node's cut. Beyond find_cuts, a call is a cut if a run does not learn its sizes.
std::vector<Cut> cuts_of(const Executable& executable, Capture capture);

// Divides capture ranges into the segments that are worth capturing at given sizes.
class SegmentPlanner {
 public:
  // Gives the bytes of the workspace that the kernel of an instruction needs.
  using WorkspaceOf = std::function<int64_t(int)>;

  SegmentPlanner(const Executable& executable, Capture capture)
      : capture_(capture), lives_(lives_in(executable)) {}

  [[nodiscard]] std::vector<Segment> plan(
      const Executable& executable, CaptureRange range, const SizeOf& value_of,
      const WorkspaceOf& workspace_of = [](int) { return int64_t{0}; }) const;

 private:
  Capture capture_;
  std::vector<Life> lives_;  // Indexed by buffer.
};

}  // namespace fw
