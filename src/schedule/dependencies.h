#pragma once

#include <map>
#include <set>

#include "ir/program.h"

namespace fw {

using NodeId = int;

// An edge that carries no data: `earlier` must merely run first.
struct OrderEdge {
  NodeId earlier;
  NodeId later;
};

// The nodes of a program as a graph that stays acyclic while it is edited. Data edges are buffers
// and symbols, and follow from the nodes themselves. Tokens and OrderEdges are kept apart from
// them.
class Dependencies {
 public:
  // Takes the nodes out of `program`, whose buffers it goes on reading. A node that reuses a buffer
  // is ordered after its readers.
  explicit Dependencies(Program& program);

  [[nodiscard]] int size() const { return static_cast<int>(entries_.size()); }
  [[nodiscard]] bool exists(NodeId id) const { return entries_[id].exists; }
  [[nodiscard]] const Node& node(NodeId id) const { return entries_[id].node; }
  [[nodiscard]] const std::vector<BufferId>& reads(NodeId id) const { return entries_[id].reads; }
  [[nodiscard]] const std::vector<BufferId>& writes(NodeId id) const { return entries_[id].writes; }
  [[nodiscard]] const Buffer& buffer(BufferId id) const { return program_.buffers[id]; }
  // Gives kNone for an input.
  [[nodiscard]] NodeId writer(BufferId id) const { return writers_[id]; }
  [[nodiscard]] const std::set<NodeId>& readers(BufferId id) const { return readers_[id]; }
  // Gives the collective that this node waits for, or kNone.
  [[nodiscard]] NodeId awaited_by(NodeId id) const;
  // Gives the node's position in a topological order.
  [[nodiscard]] int rank(NodeId id) const { return entries_[id].rank; }
  // Calls that mutate divide the program into epochs, and no work may move between those.
  [[nodiscard]] int epoch(NodeId id) const { return entries_[id].epoch; }

  // These lists may repeat a node.
  [[nodiscard]] std::vector<NodeId> predecessors(NodeId id) const {
    return neighbours(id, Direction::Backward);
  }
  [[nodiscard]] std::vector<NodeId> successors(NodeId id) const {
    return neighbours(id, Direction::Forward);
  }

  // Tells whether a path from `earlier` to `later` goes through a third node.
  [[nodiscard]] bool has_detour(NodeId earlier, NodeId later) const;
  [[nodiscard]] bool allows(OrderEdge edge) const;

  void add(OrderEdge edge);
  // The new node may read only what runs before the old one.
  void replace(NodeId id, Node node);
  void remove(NodeId id);
  // Makes `earlier` stand for both, to run as near to the position of `like` as it can. There must
  // be no detour.
  void merge(NodeId earlier, NodeId later, Node node, NodeId like);

  // Gives the nodes in an order that keeps as close to the original as the edges allow.
  std::vector<Node> into_order() &&;
  std::vector<Node> into_order(const std::vector<NodeId>& order) &&;

 private:
  struct Entry {
    Node node;
    std::vector<BufferId> reads = {};
    std::vector<BufferId> writes = {};
    std::vector<NodeId> symbol_sources = {};
    std::vector<NodeId> symbol_users = {};
    std::vector<NodeId> ordered_after = {};
    std::vector<NodeId> ordered_before = {};
    int rank = 0;
    int position = 0;
    int epoch = 0;
    bool exists = true;
  };
  enum class Direction : uint8_t { Forward, Backward };

  // Gives each node the position of the first call that needs it. What a call waits for is brought
  // forward, or else all later work that does not need the call would pile up results before it.
  [[nodiscard]] std::vector<int> deadlines() const;
  void link(NodeId id);
  void unlink(NodeId id);
  [[nodiscard]] std::vector<NodeId> neighbours(NodeId id, Direction direction) const;
  // Lists the nodes reachable from `start` that rank strictly between it and `end`.
  [[nodiscard]] std::vector<NodeId> between(NodeId start, NodeId end) const;
  // Gives the nodes the same ranks among them, in this order.
  void rerank(std::vector<NodeId> front, const std::vector<NodeId>& middle,
              std::vector<NodeId> back);

  const Program& program_;
  std::vector<Entry> entries_;
  std::vector<NodeId> writers_;
  std::vector<std::set<NodeId>> readers_;
  std::map<int64_t, NodeId> symbol_writers_;
  struct TokenUsers {
    std::vector<NodeId> signalling;
    std::vector<NodeId> waiting;
  };
  std::map<Token, TokenUsers> tokens_;
  mutable std::vector<uint32_t> visited_;
  mutable uint32_t search_ = 0;
};

}  // namespace fw
