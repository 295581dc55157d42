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
  // It is an input or a call's result, or it shares the memory of another buffer.
  void holds(BufferId id);
  // Before the tensor is let go.
  void frees(BufferId id, void* tensor);
  // The nodes from `first` to `last` are about to run together.
  void runs(int first, int last);
  void ends() const;

 private:
  void require_freed_before(int place) const;

  const MemoryPlan& plan_;
  Host& host_;
  std::vector<int> holders_;    // By storage.
  std::vector<bool> is_ours_;   // By storage: nothing else should hold it.
  std::vector<bool> is_shown_;  // By storage: code that might keep it has seen it.
  std::vector<BufferId> fresh_;
  int place_ = kNone;
};

}  // namespace fw
