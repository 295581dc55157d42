#include "ir/lifetimes.h"

#include <numeric>

#include "support/containers.h"

namespace fw {

Storages::Storages(const Program& program)
    : roots_(program.buffers.size()),
      bytes_(program.buffers.size()),
      is_input_(program.buffers.size()),
      escapes_(program.buffers.size()) {
  std::iota(roots_.begin(), roots_.end(), 0);
  std::vector<BufferId> committed_to(program.buffers.size(), kNone);
  for (const Commit& commit : program.commits) committed_to[commit.value] = commit.input;
  // A buffer is written after the one that it shares memory with.
  for (const Node& node : program.nodes) {
    for (const BufferId id : node.writes()) {
      const Buffer& buffer = program.buffers[id];
      for (const BufferId other :
           {committed_to[id], buffer.updates, buffer.reuses, buffer.aliases, buffer.part_of}) {
        if (other != kNone) roots_[id] = roots_[other];
      }
      if (roots_[id] == id) bytes_[id] = buffer.bytes(traced_size);
    }
  }
  for (const BufferId id : buffers_in(program.inputs)) {
    is_input_[id] = true;
    if (program.buffers[id].is_donated) bytes_[id] = program.buffers[id].bytes(traced_size);
  }
  for (const BufferId id : buffers_in(program.outputs)) escapes_[roots_[id]] = true;
}

std::vector<BufferId> Storages::of(std::vector<BufferId> reads,
                                   const std::vector<BufferId>& writes) const {
  extend(reads, writes);
  for (BufferId& id : reads) id = roots_[id];
  sort_unique(reads);
  return reads;
}

int64_t MemoryPlan::peak() const { return bytes.empty() ? 0 : std::ranges::max(bytes); }

MemoryPlan plan_memory(const Program& program) {
  const int size = count(program.nodes);
  MemoryPlan plan{Storages(program), std::vector<Lifetime>(program.buffers.size()),
                  std::vector<int64_t>(size + 1)};
  for (int first = 0; first < size;) {
    const auto pack = program.pack_at(first);
    for (const Node& node : pack) {
      std::vector<BufferId> used = program.reads(node);
      extend(used, node.writes());
      for (const BufferId id : used) {
        Lifetime& lifetime = plan.lifetimes[plan.storages.of(id)];
        if (lifetime.first == kNone) lifetime.first = plan.storages.is_input(id) ? 0 : first;
        lifetime.last = plan.storages.escapes(id) ? size - 1 : first + count(pack) - 1;
      }
    }
    first += count(pack);
  }
  for (BufferId id = 0; id < count(plan.lifetimes); ++id) {
    if (plan.lifetimes[id].first == kNone) continue;
    plan.bytes[plan.lifetimes[id].first] += plan.storages.bytes(id);
    plan.bytes[plan.lifetimes[id].last + 1] -= plan.storages.bytes(id);
  }
  plan.bytes.pop_back();
  std::partial_sum(plan.bytes.begin(), plan.bytes.end(), plan.bytes.begin());
  return plan;
}

std::vector<std::vector<BufferId>> last_uses(const Program& program) {
  std::vector<bool> needed_later(program.buffers.size());
  for (const BufferId id : buffers_in(program.outputs)) needed_later[id] = true;
  std::vector<std::vector<BufferId>> dying(program.nodes.size());
  for (int position = count(program.nodes) - 1; position >= 0; --position) {
    const Node& node = program.nodes[position];
    std::vector<BufferId> used = program.reads(node);
    for (const BufferId id : node.writes()) {
      used.push_back(id);
      if (program.buffers[id].reuses != kNone) used.push_back(program.buffers[id].reuses);
    }
    for (const BufferId id : used) {
      if (!needed_later[id]) dying[position].push_back(id);
      needed_later[id] = true;
    }
  }
  return dying;
}

}  // namespace fw
