#include "schedule/fusion.h"

#include <map>
#include <queue>

#include "schedule/dead_code.h"
#include "schedule/judge.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

// A buffer with many readers would otherwise make quadratically many pairs.
constexpr int kNearestSiblings = 8;
// Loops this small cost their launch and little else.
constexpr int64_t kMostPointsToPack = 1024;

// Merging two loops or, where `second` is kNone, inlining the buffer `first`.
using Move = std::pair<int, int>;

struct Candidate {
  double saved_ns;
  uint64_t ticket;
  Move move;
  bool is_guess;

  bool operator<(const Candidate& other) const {
    return std::tie(saved_ns, other.ticket) < std::tie(other.saved_ns, ticket);
  }
};

class Fuser {
 public:
  Fuser(Program& program, const Targets& targets)
      : program_(program),
        targets_(targets),
        graph_(program),
        times_(graph_.size()),
        judge_(program, graph_, targets, times_) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_loop(id)) continue;
      const auto time = judge_.time_of(*graph_.node(id).loop());
      ensure(std::holds_alternative<double>(time), "no tiling covers node ", id);
      times_[id] = std::get<double>(time);
    }
  }

  std::vector<Node> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) propose_around(id);
    drain();
    pack_small_loops();
    return std::move(graph_).into_order();
  }

  [[nodiscard]] std::vector<RefusedPair> refusals() const {
    std::vector<RefusedPair> found;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const auto& [other, bytes] : partners(id)) {
        if (other < id) continue;
        const Verdict verdict = judge_.merging(id, other);
        if (const auto* refusal = std::get_if<Refusal>(&verdict))
          found.push_back({id, other, *refusal});
      }
    }
    return found;
  }

 private:
  [[nodiscard]] bool is_loop(NodeId id) const {
    return id != kNone && graph_.exists(id) && graph_.node(id).loop() != nullptr;
  }

  [[nodiscard]] double bytes_of(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    double bytes = size_of(buffer.dtype);
    for (const Expr size : buffer.layout.sizes) bytes *= static_cast<double>(size->hint);
    return bytes;
  }

  [[nodiscard]] double bytes_of(const std::vector<BufferId>& buffers) const {
    double total = 0;
    for (const BufferId id : buffers) total += bytes_of(id);
    return total;
  }

  [[nodiscard]] std::vector<NodeId> nearest_readers(BufferId buffer, NodeId to) const {
    std::vector<NodeId> readers = graph_.readers(buffer);
    std::erase_if(readers, [&](NodeId id) { return id == to || !is_loop(id); });
    if (count(readers) <= kNearestSiblings) return readers;
    std::ranges::partial_sort(readers, readers.begin() + kNearestSiblings, {}, [&](NodeId id) {
      return std::pair(std::abs(graph_.rank(id) - graph_.rank(to)), id);
    });
    readers.resize(kNearestSiblings);
    return readers;
  }

  // The loops that share a buffer with this one, and the traffic that a merge might save.
  [[nodiscard]] std::map<NodeId, double> partners(NodeId id) const {
    std::map<NodeId, double> shared;
    if (!is_loop(id)) return shared;
    const auto handed_over = [&](BufferId buffer, NodeId reader) {
      return bytes_of(buffer) * (judge_.is_needed_only_by(buffer, {reader}) ? 2 : 1);
    };
    for (const BufferId buffer : graph_.writes(id)) {
      for (const NodeId reader : nearest_readers(buffer, id))
        shared[reader] += handed_over(buffer, reader);
    }
    const double read = bytes_of(graph_.reads(id));
    for (const BufferId buffer : graph_.reads(id)) {
      if (is_loop(graph_.writer(buffer))) shared[graph_.writer(buffer)] += handed_over(buffer, id);
      // Sharing a trifle is no reason to compute a large result long before it is needed.
      if (16 * bytes_of(buffer) < read) continue;
      for (const NodeId sibling : nearest_readers(buffer, id)) shared[sibling] += bytes_of(buffer);
    }
    return shared;
  }

  // A move enters the queue with a guess from bytes alone, and is judged when it reaches the top.
  void propose(Move move, NodeId near, double bytes) {
    const Target& target = targets_.of(graph_.node(near).loop()->device);
    latest_[move] = ++tickets_;
    queue_.push(
        {target.launch_ns + std::max(0.0, bytes) / target.bytes_per_ns, tickets_, move, true});
  }

  void propose_inlining(BufferId buffer) {
    const NodeId producer = graph_.writer(buffer);
    const auto readers = static_cast<double>(graph_.readers(buffer).size());
    if (!is_loop(producer) || readers == 0) return;
    const double bytes = bytes_of(buffer);
    const double inputs = std::min(bytes_of(graph_.reads(producer)), 4 * bytes);
    // On a tie inlining goes first: it leaves the consumers free to choose their own loops.
    propose({buffer, kNone}, producer, 1.05 * ((1 + readers) * bytes - (readers - 1) * inputs));
  }

  void propose_around(NodeId id) {
    if (!is_loop(id)) return;
    for (const BufferId buffer : graph_.writes(id)) propose_inlining(buffer);
    for (const BufferId buffer : graph_.reads(id)) propose_inlining(buffer);
    for (const auto& [other, bytes] : partners(id)) propose(std::minmax(id, other), id, bytes);
  }

  [[nodiscard]] Move in_order(Move pair) const {
    return graph_.rank(pair.first) < graph_.rank(pair.second) ? pair
                                                              : Move(pair.second, pair.first);
  }

  void drain() {
    while (!queue_.empty()) {
      const Candidate top = queue_.top();
      queue_.pop();
      const bool is_inlining = top.move.second == kNone;
      const bool applies = is_inlining ? is_loop(graph_.writer(top.move.first))
                                       : is_loop(top.move.first) && is_loop(top.move.second);
      if (!applies || latest_[top.move] != top.ticket) continue;
      const Move move = is_inlining ? top.move : in_order(top.move);
      Verdict verdict =
          is_inlining ? judge_.inlining(move.first) : judge_.merging(move.first, move.second);
      auto* accept = std::get_if<Accept>(&verdict);
      if (accept == nullptr) continue;
      if (top.is_guess && !queue_.empty() && accept->saved_ns < 0.8 * queue_.top().saved_ns) {
        queue_.push({accept->saved_ns, top.ticket, top.move, false});
      } else if (is_inlining) {
        apply_inlining(move.first, std::move(*accept));
      } else {
        apply_merge(move, std::move(*accept));
      }
    }
  }

  // `loop`, standing for the work of both nodes.
  [[nodiscard]] Node joint(Loop loop, NodeId a, NodeId b) const {
    Node node{std::move(loop)};
    for (const auto list : {&Node::origins, &Node::waits, &Node::signals}) {
      node.*list = graph_.node(a).*list;
      extend(node.*list, graph_.node(b).*list);
      sort_unique(node.*list);
    }
    return node;
  }

  void apply_merge(Move pair, Accept accept) {
    std::vector<BufferId> were_read = graph_.reads(pair.first);
    extend(were_read, graph_.reads(pair.second));
    Change& change = accept.changes[0];
    graph_.merge(pair.first, pair.second, joint(std::move(change.loop), pair.first, pair.second));
    times_[pair.first] = change.ns;
    drop_unread(std::move(were_read));
    propose_around(pair.first);
  }

  void apply_inlining(BufferId buffer, Accept accept) {
    const NodeId producer = graph_.writer(buffer);
    std::vector<BufferId> were_read;
    for (Change& change : accept.changes) {
      extend(were_read, graph_.reads(change.node));
      install(change.node, joint(std::move(change.loop), change.node, producer), change.ns);
    }
    drop_unread(std::move(were_read));
    for (const Change& change : accept.changes) propose_around(change.node);
  }

  void install(NodeId id, Node node, double ns) {
    times_[id] = ns;
    if (node.loop()->ops.empty()) return graph_.remove(id);
    graph_.replace(id, std::move(node));
  }

  // Folding a constant can make a load vanish, and with it the last use of a buffer.
  void drop_unread(std::vector<BufferId> suspects) {
    while (!suspects.empty()) {
      const BufferId buffer = suspects.back();
      suspects.pop_back();
      const NodeId writer = graph_.writer(buffer);
      if (!is_loop(writer) || !judge_.is_needed_only_by(buffer, {})) continue;
      extend(suspects, graph_.reads(writer));
      Loop rest =
          without_stores(*graph_.node(writer).loop(), [&](BufferId id) { return id == buffer; });
      const double ns = std::get<double>(judge_.time_of(rest));
      install(writer, joint(std::move(rest), writer, writer), ns);
      propose_around(writer);
    }
  }

  // Tiny loops of one shape share a launch even if they share no data. This comes last, so that it
  // cannot stand in the way of a merge that saves traffic.
  void pack_small_loops() {
    std::vector<NodeId> packs;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_loop(id)) continue;
      const std::vector<Expr> extents = graph_.node(id).loop()->extents;
      if (product(extents)->range.high > kMostPointsToPack) continue;
      const auto pack = std::ranges::find_if(packs, [&](NodeId other) {
        return is_loop(other) && graph_.node(other).loop()->extents == extents;
      });
      if (pack == packs.end()) {
        packs.push_back(id);
        continue;
      }
      const Move pair = in_order({*pack, id});
      Verdict verdict = judge_.merging(pair.first, pair.second);
      auto* accept = std::get_if<Accept>(&verdict);
      *pack = accept != nullptr ? pair.first : id;
      if (accept != nullptr) apply_merge(pair, std::move(*accept));
    }
  }

  const Program& program_;
  const Targets& targets_;
  Dependencies graph_;
  std::vector<double> times_;
  Judge judge_;
  std::priority_queue<Candidate> queue_;
  std::map<Move, uint64_t> latest_;  // A newer proposal of a move makes the older ones void.
  uint64_t tickets_ = 0;
};

}  // namespace

Program fuse(Program program, const Targets& targets) {
  program.nodes = Fuser(program, targets).run();
  return program;
}

std::vector<RefusedPair> explain_refusals(Program fused, const Targets& targets) {
  return Fuser(fused, targets).refusals();
}

}  // namespace fw
