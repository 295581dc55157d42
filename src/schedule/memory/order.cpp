#include "schedule/memory/order.h"

#include "ir/lifetimes.h"
#include "schedule/dependencies.h"
#include "support/containers.h"

namespace fw {
namespace {

// What the nodes need of each other and of memory.
struct Needs {
  Needs(const Dependencies& graph, const Storages& storages, size_t buffers)
      : graph(graph), storages(storages), users(buffers) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      sort_unique(predecessors.emplace_back(graph.predecessors(id)));
      sort_unique(successors.emplace_back(graph.successors(id)));
      auto& used = storages_of.emplace_back(storages.of(graph.reads(id), graph.writes(id)));
      std::erase_if(used, [&](BufferId storage) { return storages.bytes(storage) == 0; });
      for (const BufferId storage : used) users[storage].push_back(id);
    }
  }

  const Dependencies& graph;
  const Storages& storages;
  std::vector<std::vector<NodeId>> predecessors;
  std::vector<std::vector<NodeId>> successors;
  std::vector<std::vector<BufferId>> storages_of;  // Indexed by node.
  std::vector<std::vector<NodeId>> users;          // Indexed by storage.
};

struct Strategy {
  bool frees_early;  // A node that lowers the memory in use runs as soon as it can.
  bool works_late;   // A node runs only when an output or an effect needs it.
};

class Run {
 public:
  Run(const Needs& needs, Strategy strategy)
      : needs_(needs),
        graph_(needs.graph),
        strategy_(strategy),
        has_run_(graph_.size()),
        next_predecessor_(graph_.size()),
        exists_(needs.users.size()) {
    for (const auto& before : needs.predecessors) waiting_.push_back(count(before));
    for (BufferId storage = 0; storage < count(needs.users); ++storage) {
      users_left_.push_back(count(needs.users[storage]));
      exists_[storage] = needs.storages.is_input(storage) && users_left_.back() > 0;
      if (exists_[storage]) in_use_ += needs.storages.bytes(storage);
    }
    for (NodeId begin = 0, end = 0; begin < graph_.size(); begin = end) {
      epoch_ = graph_.epoch(begin);
      while (end < graph_.size() && graph_.epoch(end) == epoch_) hopeful_.push_back(end++);
      std::ranges::reverse(hopeful_);
      run_what_frees();
      for (NodeId id = begin; id < end; ++id) {
        if (!strategy.works_late || is_an_end(id)) demand(id);
      }
      for (NodeId id = begin; id < end; ++id) demand(id);
    }
  }

  std::vector<NodeId> order;
  int64_t peak = 0;

 private:
  [[nodiscard]] bool is_an_end(NodeId id) const {
    return needs_.successors[id].empty() || graph_.node(id).has_effect();
  }

  [[nodiscard]] bool dies_with_next_user(BufferId storage) const {
    return users_left_[storage] == 1 && !needs_.storages.escapes(storage);
  }

  [[nodiscard]] bool frees_memory(NodeId id) const {
    int64_t freed = 0;
    for (const BufferId storage : needs_.storages_of[id]) {
      if (dies_with_next_user(storage)) freed += needs_.storages.bytes(storage);
      if (!exists_[storage]) freed -= needs_.storages.bytes(storage);
    }
    return freed > 0;
  }

  void demand(NodeId goal) {
    for (std::vector<NodeId> stack = {goal}; !stack.empty();) {
      const NodeId id = stack.back();
      if (has_run_[id]) {
        stack.pop_back();
      } else if (waiting_[id] > 0) {
        stack.push_back(needs_.predecessors[id][next_predecessor_[id]++]);
      } else {
        run(id);
        run_what_frees();
      }
    }
  }

  void run_what_frees() {
    while (!hopeful_.empty()) {
      const NodeId id = hopeful_.back();
      hopeful_.pop_back();
      const bool can_run = !has_run_[id] && waiting_[id] == 0 && graph_.epoch(id) == epoch_;
      if (strategy_.frees_early && can_run && frees_memory(id)) run(id);
    }
  }

  void run(NodeId id) {
    has_run_[id] = true;
    order.push_back(id);
    for (const BufferId storage : needs_.storages_of[id]) {
      if (!exists_[storage]) in_use_ += needs_.storages.bytes(storage);
      exists_[storage] = true;
    }
    peak = std::max(peak, in_use_);
    for (const BufferId storage : needs_.storages_of[id]) {
      if (dies_with_next_user(storage)) in_use_ -= needs_.storages.bytes(storage);
      if (--users_left_[storage] == 1) extend(hopeful_, needs_.users[storage]);
    }
    for (const NodeId next : needs_.successors[id]) {
      if (--waiting_[next] == 0) hopeful_.push_back(next);
    }
  }

  const Needs& needs_;
  const Dependencies& graph_;
  Strategy strategy_;
  std::vector<bool> has_run_;
  std::vector<int> waiting_;
  std::vector<int> next_predecessor_;
  std::vector<bool> exists_;
  std::vector<int> users_left_;
  std::vector<NodeId> hopeful_;  // Running one of these nodes may now free memory.
  int64_t in_use_ = 0;
  int epoch_ = 0;
};

}  // namespace

Program order_for_memory(Program program) {
  const Storages storages(program);
  Dependencies graph(program);
  const Needs needs(graph, storages, program.buffers.size());
  std::vector<NodeId> best;
  int64_t to_beat = INT64_MAX;
  for (const Strategy strategy :
       {Strategy{false, false}, {true, false}, {false, true}, {true, true}}) {
    Run run(needs, strategy);
    if (run.peak >= to_beat) continue;
    best = std::move(run.order);
    to_beat = run.peak - run.peak / 200;
  }
  program.nodes = std::move(graph).into_order(best);
  return program;
}

}  // namespace fw
