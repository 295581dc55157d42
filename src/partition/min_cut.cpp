// Dinic's algorithm, with no recursion.

#include "partition/min_cut.h"

#include <algorithm>

#include "support/cancellation.h"

namespace fw {

void Network::connect(int from, int to, int64_t capacity) {
  if (capacity == 0) return;
  outgoing_[from].push_back(edges_.size());
  edges_.push_back({to, capacity});
  outgoing_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

std::vector<int> Network::distances_to_sink() const {
  Cancellation::poll();
  std::vector<int> distances(outgoing_.size(), -1);
  distances[kSink] = 0;
  std::vector<int> queue = {kSink};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const unsigned edge : outgoing_[queue[next]]) {
      const int before = edges_[edge].to;
      if (distances[before] >= 0 || edges_[edge ^ 1U].room == 0) continue;
      distances[before] = distances[queue[next]] + 1;
      queue.push_back(before);
    }
  }
  return distances;
}

void Network::saturate_shortest_paths(const std::vector<int>& distances) {
  std::vector<size_t> tried(outgoing_.size());
  std::vector<unsigned> path;
  const auto room_of = [&](unsigned edge) { return edges_[edge].room; };
  while (true) {
    const int at = path.empty() ? kSource : edges_[path.back()].to;
    if (at == kSink) {
      Cancellation::poll();
      const int64_t flow = room_of(std::ranges::min(path, {}, room_of));
      for (const unsigned edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1U].room += flow;
      }
      path.erase(std::ranges::find(path, 0, room_of), path.end());
    } else if (tried[at] < outgoing_[at].size()) {
      const unsigned edge = outgoing_[at][tried[at]];
      const bool leads_on = room_of(edge) > 0 && distances[edges_[edge].to] == distances[at] - 1;
      leads_on ? path.push_back(edge) : void(++tried[at]);
    } else if (path.empty()) {
      return;
    } else {
      ++tried[edges_[path.back() ^ 1U].to];
      path.pop_back();
    }
  }
}

std::vector<bool> Network::cut() && {
  auto distances = distances_to_sink();
  for (; distances[kSource] >= 0; distances = distances_to_sink())
    saturate_shortest_paths(distances);
  std::vector<bool> is_with_sink(distances.size());
  for (size_t vertex = 0; vertex < distances.size(); ++vertex)
    is_with_sink[vertex] = distances[vertex] >= 0;
  return is_with_sink;
}

}  // namespace fw
