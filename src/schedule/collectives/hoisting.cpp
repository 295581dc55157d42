#include "schedule/collectives/hoisting.h"

#include "support/containers.h"

namespace fw {

Hoisting::Hoisting(const Dependencies& graph, MemoryPlan plan)
    : plan_(std::move(plan)),
      users_left_(plan_.lifetimes.size()),
      exists_(plan_.lifetimes.size()),
      has_run_(graph.size()),
      in_use_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    in_use_.add(id, id + 1, plan_.bytes[id]);
    storages_of_.push_back(plan_.storages.of(graph.reads(id), graph.writes(id)));
    for (const BufferId storage : storages_of_.back()) {
      users_left_[storage].insert(id);
      if (!plan_.storages.is_input(storage) || exists_[storage]) continue;
      exists_[storage] = true;
      live_ += plan_.storages.bytes(storage);
    }
  }
}

int64_t Hoisting::allocated_by(NodeId id) const {
  int64_t bytes = 0;
  for (const BufferId storage : storages_of_[id])
    bytes += exists_[storage] ? 0 : plan_.storages.bytes(storage);
  return bytes;
}

std::pair<int, int> Hoisting::span_of(BufferId storage, NodeId having_run) const {
  const std::set<NodeId>& users = users_left_[storage];
  const int begin = exists_[storage] || having_run != kNone ? next_ : *users.begin();
  if (plan_.storages.escapes(storage)) return {begin, count(has_run_)};
  const auto last =
      std::find_if(users.rbegin(), users.rend(), [&](NodeId id) { return id != having_run; });
  return {begin, last == users.rend() ? begin : *last + 1};
}

void Hoisting::shift(NodeId id, int direction) {
  for (const BufferId storage : storages_of_[id]) {
    const int64_t bytes = direction * plan_.storages.bytes(storage);
    const auto [old_begin, old_end] = span_of(storage, kNone);
    const auto [begin, end] = span_of(storage, id);
    in_use_.add(old_begin, old_end, -bytes);
    in_use_.add(begin, end, bytes);
  }
}

int64_t Hoisting::peak_if_run(NodeId id) {
  shift(id, 1);
  const int64_t later = in_use_.largest(next_, id);
  shift(id, -1);
  return std::max(live_ + allocated_by(id), later);
}

void Hoisting::run(NodeId id) {
  shift(id, 1);
  live_ += allocated_by(id);
  for (const BufferId storage : storages_of_[id]) {
    exists_[storage] = true;
    users_left_[storage].erase(id);
    if (users_left_[storage].empty() && !plan_.storages.escapes(storage))
      live_ -= plan_.storages.bytes(storage);
  }
  has_run_[id] = true;
  while (next_ < count(has_run_) && has_run_[next_]) ++next_;
}

}  // namespace fw
