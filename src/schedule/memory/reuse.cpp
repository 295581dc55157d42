#include "schedule/memory/reuse.h"

#include "ir/lifetimes.h"
#include "schedule/fusion/recompute.h"
#include "schedule/memory/in_place.h"
#include "support/containers.h"

namespace fw {
namespace {

// Marks the storages that others may hold. A call that is no library, kernel or collective may keep
// what it is given, or give what it keeps.
std::vector<bool> held_elsewhere(const Program& program, const Storages& storages) {
  std::vector<bool> is_held(program.buffers.size());
  for (const BufferId id : buffers_in(program.inputs))
    is_held[id] = !program.buffers[id].is_donated;
  for (const Commit& commit : program.commits) is_held[commit.input] = true;
  for (const Node& node : program.nodes) {
    const Call* call = node.call();
    if (call == nullptr || call->is<LibraryCall>() || call->is<TritonCall>() ||
        call->builtin() == Builtin::Join || call->is<Collective>() ||
        program.awaited_by(node) != kNone)
      continue;
    for (const BufferId id : program.reads(node)) is_held[storages.of(id)] = true;
    for (const BufferId id : node.writes()) is_held[storages.of(id)] = true;
  }
  return is_held;
}

}  // namespace

Program reuse_dying_buffers(Program program) {
  const MemoryPlan plan = plan_memory(program);
  const Storages& storages = plan.storages;
  const std::vector<bool> is_held = held_elsewhere(program, storages);
  for (int position = 0; position < count(program.nodes); ++position) {
    const Loop* loop = program.nodes[position].loop();
    if (loop == nullptr) continue;
    const auto reads = program.reads(program.nodes[position]);
    const auto writes = program.nodes[position].writes();
    std::vector<BufferId> dying = reads;
    std::erase_if(dying, [&](BufferId id) {
      const auto shares = [&](BufferId other) {
        return other != id && storages.of(other) == storages.of(id);
      };
      return is_held[storages.of(id)] || storages.escapes(id) ||
             plan.lifetimes[storages.of(id)].last != position ||
             std::ranges::any_of(reads, shares) || std::ranges::any_of(writes, shares);
    });
    for (const BufferId next : writes) {
      const Op* store = plain_store(*loop, next);
      if (storages.of(next) != next || store == nullptr || store->in_bits) continue;
      const auto old = std::ranges::find_if(dying, [&](BufferId id) {
        return can_stand_for(program.buffers[id], program.buffers[next]) &&
               can_overwrite(*loop, id, next);
      });
      if (old == dying.end()) continue;
      program.buffers[next].reuses = *old;
      dying.erase(old);
    }
  }
  return program;
}

}  // namespace fw
