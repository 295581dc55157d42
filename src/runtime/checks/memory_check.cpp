#include "runtime/checks/memory_check.h"

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

template <class... Parts>
void require(bool holds, BufferId id, const Parts&... parts) {
  ensure(holds, "memory departs from its plan: b", id, " ", parts...);
}

}  // namespace

MemoryCheck::MemoryCheck(const Program& program, const MemoryPlan& plan, Host& host)
    : plan_(plan),
      host_(host),
      holders_(program.buffers.size()),
      is_ours_(program.buffers.size()),
      is_shown_(program.buffers.size()) {
  for (const Node& node : program.nodes) {
    if (node.call() == nullptr || node.call()->is<LibraryCall>()) continue;
    for (const BufferId id : program.reads(node)) is_shown_[plan.storages.of(id)] = true;
  }
}

void MemoryCheck::allocated(BufferId id, void* tensor, int64_t bytes) {
  const int64_t given = host_.storage_bytes(tensor);
  require(given == bytes, id, "has ", given, " bytes, not ", bytes);
  require(holders_[plan_.storages.of(id)] == 0, id, "is allocated, but should share memory");
  is_ours_[plan_.storages.of(id)] = true;
  if (bytes > 0) fresh_.push_back(id);
  holds(id);
}

void MemoryCheck::holds(BufferId id) { ++holders_[plan_.storages.of(id)]; }

void MemoryCheck::frees(BufferId id, void* tensor) {
  const BufferId storage = plan_.storages.of(id);
  if (--holders_[storage] > 0 || plan_.storages.is_input(id)) return;
  const int last = plan_.lifetimes[storage].last;
  require(last_run_ == last, id, "is freed after node ", last_run_, ", not after node ", last);
  require(!is_ours_[storage] || is_shown_[storage] || host_.is_sole_owner(tensor), id,
          "is let go, but something else keeps its memory");
}

void MemoryCheck::runs(int first, int last) {
  for (const BufferId id : fresh_) {
    const int planned = plan_.lifetimes[plan_.storages.of(id)].first;
    require(planned == first, id, "is allocated for node ", first, ", not for node ", planned);
  }
  fresh_.clear();
  require_freed_before(first);
  last_run_ = last;
}

void MemoryCheck::ends() const { require_freed_before(last_run_ + 1); }

void MemoryCheck::require_freed_before(int node_index) const {
  for (BufferId id = 0; id < count(holders_); ++id) {
    const int last = plan_.lifetimes[id].last;
    require(holders_[id] == 0 || last == kNone || last >= node_index || plan_.storages.escapes(id),
            id, "should have been freed after node ", last);
  }
}

}  // namespace fw
