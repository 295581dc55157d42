#include "schedule/dependencies.h"

#include <numeric>
#include <queue>
#include <utility>

#include "support/cancellation.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

// A custom operator or a body may hold a collective that we cannot see.
bool may_communicate(const Call& call) {
  const bool is_opaque = call.is<ControlFlow>() || call.is_custom_operator();
  return call.is<Collective>() || call.effect == Call::Effect::Mutates ||
         call.hazards.may_communicate || (call.effect == Call::Effect::Ordered && is_opaque);
}

}  // namespace

Dependencies::Dependencies(Program& program)
    : program_(program),
      writers_(program.buffers.size(), kNone),
      readers_(program.buffers.size()),
      visited_(program.nodes.size()) {
  for (const Expr symbol : symbols_bound_by(program.inputs))
    symbol_writers_[symbol->number] = kNone;
  int epoch = 0;
  // Collectives keep their order, and so do the other effects. Some calls belong to both.
  NodeId last_effect = kNone;
  NodeId last_collective = kNone;
  const auto follow = [&](NodeId& last, NodeId id) {
    if (last != kNone) add({last, id});
    last = id;
  };
  entries_.reserve(program.nodes.size());
  for (Node& node : program.nodes) {
    const NodeId id = size();
    const Call::Effect effect = node.call() != nullptr ? node.call()->effect : Call::Effect::None;
    if (node.call() != nullptr) {
      for (const Expr symbol : symbols_bound_by(node.call()->results)) {
        symbol_writers_.emplace(symbol->number, id);
      }
    }
    if (effect == Call::Effect::Mutates) ++epoch;
    entries_.push_back({.node = std::move(node), .rank = id, .position = id, .epoch = epoch});
    if (effect == Call::Effect::Mutates) ++epoch;
    link(id);
    for (const BufferId buffer : writes(id)) {
      const BufferId old = program.buffers[buffer].reuses;
      if (old == kNone) continue;
      if (writer(old) != kNone) add({writer(old), id});
      for (const NodeId reader : readers(old)) {
        if (reader != id) add({reader, id});
      }
    }
    if (this->node(id).call() == nullptr) continue;
    const Call& call = *this->node(id).call();
    if (may_communicate(call)) follow(last_collective, id);
    if (effect != Call::Effect::None && !call.is<Collective>() && !call.is<Wait>())
      follow(last_effect, id);
  }
  program.nodes.clear();
}

NodeId Dependencies::awaited_by(NodeId id) const {
  const BufferId awaited = program_.awaited_by(node(id));
  return awaited == kNone ? kNone : writer(awaited);
}

void Dependencies::link(NodeId id) {
  Entry& entry = entries_[id];
  entry.reads = program_.reads(entry.node);
  entry.writes = entry.node.writes();
  for (const BufferId buffer : entry.reads) readers_[buffer].insert(id);
  for (const BufferId buffer : entry.writes) writers_[buffer] = id;
  for (const Token token : entry.node.signals) tokens_[token].signalling.push_back(id);
  for (const Token token : entry.node.waits) tokens_[token].waiting.push_back(id);
  if (symbol_writers_.empty()) return;
  for (const Expr symbol : program_.symbols(entry.node)) {
    const NodeId source = symbol_writers_.at(symbol->number);
    if (source == kNone || source == id || contains(entry.symbol_sources, source)) continue;
    entry.symbol_sources.push_back(source);
    entries_[source].symbol_users.push_back(id);
  }
}

void Dependencies::unlink(NodeId id) {
  Entry& entry = entries_[id];
  for (const BufferId buffer : entry.reads) readers_[buffer].erase(id);
  for (const BufferId buffer : entry.writes) writers_[buffer] = kNone;
  for (const NodeId source : entry.symbol_sources) std::erase(entries_[source].symbol_users, id);
  entry.symbol_sources.clear();
  for (const Token token : entry.node.signals) std::erase(tokens_[token].signalling, id);
  for (const Token token : entry.node.waits) std::erase(tokens_[token].waiting, id);
}

std::vector<NodeId> Dependencies::neighbours(NodeId id, Direction direction) const {
  Cancellation::poll();
  const Entry& entry = entries_[id];
  const bool forward = direction == Direction::Forward;
  std::vector<NodeId> found = forward ? entry.symbol_users : entry.symbol_sources;
  extend(found, forward ? entry.ordered_before : entry.ordered_after);
  for (const Token token : forward ? entry.node.signals : entry.node.waits) {
    extend(found, forward ? tokens_.at(token).waiting : tokens_.at(token).signalling);
  }
  for (const BufferId buffer : forward ? entry.writes : entry.reads) {
    if (forward) found.insert(found.end(), readers_[buffer].begin(), readers_[buffer].end());
    if (!forward && writers_[buffer] != kNone) found.push_back(writers_[buffer]);
  }
  return found;
}

std::vector<NodeId> Dependencies::between(NodeId start, NodeId end) const {
  const bool forward = rank(start) < rank(end);
  ++search_;
  std::vector<NodeId> found = {start};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const NodeId id :
         neighbours(found[next], forward ? Direction::Forward : Direction::Backward)) {
      const bool inside = forward ? rank(id) < rank(end) : rank(id) > rank(end);
      if (inside && std::exchange(visited_[id], search_) != search_) found.push_back(id);
    }
  }
  found.erase(found.begin());
  return found;
}

bool Dependencies::has_detour(NodeId earlier, NodeId later) const {
  if (rank(earlier) > rank(later) || between(earlier, later).empty()) return false;
  return std::ranges::any_of(neighbours(later, Direction::Backward),
                             [&](NodeId id) { return visited_[id] == search_; });
}

bool Dependencies::allows(OrderEdge edge) const {
  if (rank(edge.earlier) < rank(edge.later)) return true;
  return epoch(edge.earlier) == epoch(edge.later) && !has_detour(edge.later, edge.earlier) &&
         !contains(neighbours(edge.later, Direction::Forward), edge.earlier);
}

void Dependencies::rerank(std::vector<NodeId> front, const std::vector<NodeId>& middle,
                          std::vector<NodeId> back) {
  const auto by_rank = [&](NodeId id) { return rank(id); };
  std::ranges::sort(front, {}, by_rank);
  std::ranges::sort(back, {}, by_rank);
  extend(front, middle);
  extend(front, back);
  std::vector<int> ranks(front.size());
  std::ranges::transform(front, ranks.begin(), by_rank);
  std::ranges::sort(ranks);
  for (size_t i = 0; i < front.size(); ++i) entries_[front[i]].rank = ranks[i];
}

void Dependencies::add(OrderEdge edge) {
  if (rank(edge.earlier) > rank(edge.later)) {
    rerank(between(edge.earlier, edge.later), {edge.earlier, edge.later},
           between(edge.later, edge.earlier));
  }
  entries_[edge.earlier].ordered_before.push_back(edge.later);
  entries_[edge.later].ordered_after.push_back(edge.earlier);
}

void Dependencies::replace(NodeId id, Node node) {
  unlink(id);
  entries_[id].node = std::move(node);
  link(id);
}

void Dependencies::remove(NodeId id) {
  ensure(entries_[id].ordered_after.empty() && entries_[id].ordered_before.empty(),
         "an ordered node was removed");
  unlink(id);
  entries_[id] = {.node = {}, .exists = false};
}

void Dependencies::merge(NodeId earlier, NodeId later, Node node, NodeId like) {
  rerank(between(later, earlier), {earlier, later}, between(earlier, later));
  entries_[earlier].position = entries_[like].position;
  remove(later);
  replace(earlier, std::move(node));
}

std::vector<int> Dependencies::deadlines() const {
  std::vector<NodeId> last_first(entries_.size());
  std::iota(last_first.begin(), last_first.end(), 0);
  std::ranges::sort(last_first, std::greater<>(), [&](NodeId id) { return rank(id); });
  std::vector<int> due(entries_.size(), size());
  for (const NodeId id : last_first) {
    if (node(id).call() != nullptr || node(id).has_dot()) due[id] = entries_[id].position;
    for (const NodeId next : successors(id)) due[id] = std::min(due[id], due[next]);
  }
  return due;
}

std::vector<Node> Dependencies::into_order() && {
  using Key = std::tuple<int, int, NodeId>;
  const std::vector<int> due = deadlines();
  std::priority_queue<Key, std::vector<Key>, std::greater<>> ready;
  std::vector<int> waiting(entries_.size());
  const auto release = [&](NodeId id) {
    ready.emplace(epoch(id), std::min(entries_[id].position, due[id]), id);
  };
  for (NodeId id = 0; id < size(); ++id) {
    for (const NodeId next : neighbours(id, Direction::Forward)) ++waiting[next];
  }
  for (NodeId id = 0; id < size(); ++id) {
    if (exists(id) && waiting[id] == 0) release(id);
  }
  std::vector<Node> ordered;
  while (!ready.empty()) {
    const NodeId id = std::get<2>(ready.top());
    ready.pop();
    for (const NodeId next : neighbours(id, Direction::Forward)) {
      if (--waiting[next] == 0) release(next);
    }
    ordered.push_back(std::move(entries_[id].node));
  }
  ensure(std::ssize(ordered) == std::ranges::count_if(entries_, &Entry::exists),
         "the schedule has a cycle");
  return ordered;
}

std::vector<Node> Dependencies::into_order(const std::vector<NodeId>& order) && {
  std::vector<Node> ordered;
  ordered.reserve(order.size());
  for (const NodeId id : order) ordered.push_back(std::move(entries_[id].node));
  return ordered;
}

}  // namespace fw
