#include "schedule/fusion/origins.h"

#include <set>

#include "support/containers.h"

namespace fw {

OriginPruner::OriginPruner(const Program& unfused) : writers_(unfused.buffers.size(), kNone) {
  for (const Node& node : unfused.nodes) {
    for (const BufferId id : node.writes()) writers_[id] = count(sources_);
    sources_.push_back({node.origins, Program::operands(node)});
  }
}

// Walks back from the loop's results, as far as the buffers that it loads.
std::vector<int> OriginPruner::origins_run_by(const Node& node) const {
  const std::vector<BufferId> loaded = Program::operands(node);
  std::vector<BufferId> pending = node.writes();
  const auto is_new = [&](BufferId id) { return id >= count(writers_) || writers_[id] == kNone; };
  if (pending.empty() || std::ranges::any_of(pending, is_new)) return node.origins;
  std::set<int> visited;
  std::vector<int> origins;
  while (!pending.empty()) {
    const int writer = writers_[pending.back()];
    pending.pop_back();
    if (writer == kNone || !visited.insert(writer).second) continue;
    const Source& source = sources_[writer];
    if (!std::ranges::includes(node.origins, source.origins)) continue;
    extend(origins, source.origins);
    for (const BufferId id : source.reads) {
      if (!contains(loaded, id)) pending.push_back(id);
    }
  }
  sort_unique(origins);
  return origins.empty() ? node.origins : origins;
}

Program OriginPruner::prune(Program fused) const {
  std::vector<std::vector<int>> run;
  std::vector<bool> is_run(fused.origins.size());
  for (const Node& node : fused.nodes) {
    run.push_back(node.loop() != nullptr && node.origins.size() > 1 ? origins_run_by(node)
                                                                    : node.origins);
    for (const int origin : run.back()) is_run[origin] = true;
  }
  // No result leads back to a check, or to a loop that CSE removed, so their origins stay put.
  for (size_t position = 0; position < run.size(); ++position) {
    std::erase_if(fused.nodes[position].origins, [&](int origin) {
      return is_run[origin] && !std::ranges::binary_search(run[position], origin);
    });
  }
  return fused;
}

}  // namespace fw
