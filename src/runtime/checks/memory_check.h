#pragma once

#include "ir/lifetimes.h"
#include "runtime/host.h"

namespace fw {

// Compares what one run allocates and frees with the plan, and throws InternalError if they differ.
class MemoryCheck {
 public:
  MemoryCheck(const Program& program, const MemoryPlan& plan, Host& host);

  // `bytes` is what its layout needs at the sizes of this run.
  void allocated(BufferId id, void* tensor, int64_t bytes);
  // Notes a buffer that is an input or a call's result, or that shares another buffer's memory.
  void holds(BufferId id);
  // Call this before the tensor is released.
  void frees(BufferId id, void* tensor);
  // The nodes from `first` to `last` are about to run together.
  void runs(int first, int last);
  void ends() const;

 private:
  void require_freed_before(int node_index) const;

  const MemoryPlan& plan_;
  Host& host_;
  std::vector<int> holders_;    // All three are indexed by storage.
  std::vector<bool> is_ours_;   // Nothing else should hold the storage.
  std::vector<bool> is_shown_;  // Code that might keep the storage has seen it.
  std::vector<BufferId> fresh_;
  int last_run_ = kNone;
};

}  // namespace fw
