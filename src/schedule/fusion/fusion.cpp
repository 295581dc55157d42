#include "schedule/fusion/fusion.h"

#include <cmath>
#include <map>
#include <numeric>

#include "schedule/dead_code.h"
#include "schedule/fusion/judge.h"
#include "schedule/fusion/move_queue.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

// A buffer with many readers would otherwise make quadratically many pairs.
constexpr int kNearestSiblings = 6;
// A scalar that a whole list is scaled by is no reason to merge its tensors' loops: a pack
// (horizontal fusion) saves the same launches with less code.
constexpr double kLeastBytesForManyToShare = 256;
constexpr int kFewestSlicesToPack = 32;
// Inlining is judged for all readers at once, so with more it is not judged anew for each.
constexpr int kMostReadersToFollow = 32;
// On a tie inlining goes first: it leaves the consumers free to choose their own loops.
constexpr double kPreferenceForInlining = 1.05;
// Between two matmuls, a loop runs once as the first one's epilogue, but for each tile as a
// prologue.
constexpr double kPreferenceForPrologue = 0.5;
// A move that saves less than this share of the next one's guess goes back into the queue.
constexpr double kShareThatKeepsItsTurn = 0.8;
constexpr double kLeastShareOfReads = 1.0 / 16;
// Judging all moves around a loop again each time it grows takes cubic time in its size. Past this
// effort, in operations looked at, a costly move is ranked by its last verdict.
constexpr int64_t kEffortForAnyGraph = 300'000;
constexpr int64_t kEffortForEachNode = 500;
constexpr int64_t kMostEffortToRepeat = 64;

class Fuser {
 public:
  Fuser(Program& program, const FusionSettings& settings)
      : program_(program),
        targets_(settings.targets),
        storages_(program),
        graph_(program),
        guard_(graph_, storages_, count(program.buffers)),
        overlap_(graph_, program.buffers, settings.communication),
        times_(graph_.size()),
        judge_(program, graph_, guard_, overlap_, settings, times_) {
    for (const Buffer& buffer : program.buffers) {
      double& bytes = bytes_.emplace_back(size_of(buffer.dtype));
      for (const Expr size : buffer.layout.sizes) bytes *= static_cast<double>(size->hint);
    }
    std::iota(lineages_.begin(), lineages_.end(), 0);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_loop(id)) continue;
      const auto cost = judge_.cost_of(*graph_.node(id).loop());
      if (!cost) bug("no tiling covers node ", id);
      times_[id] = cost->ns;
    }
  }

  void attend_only_to(const std::map<BufferId, double>& library_ns) {
    is_open_.assign(graph_.size(), false);
    for (const auto& [result, ns] : library_ns) {
      const NodeId id = graph_.writer(result);
      is_open_[id] = true;
      // The library does the same arithmetic, so its time takes the same surcharge.
      times_[id] = std::min(times_[id], ns + judge_.surcharge_on(*graph_.node(id).loop()));
    }
  }

  Fuser& run() {
    for (NodeId id = 0; id < graph_.size(); ++id) propose_around(id, true);
    drain();
    return *this;
  }

  std::vector<Node> take_nodes() { return std::move(graph_).into_order(); }

  // Gives nothing if the writer of `result` has grown, or has no loop next to it.
  [[nodiscard]] std::optional<RefusedNeighbour> refused_neighbour(BufferId result) const {
    const NodeId id = graph_.writer(result);
    if (!is_loop(id) || changed_at_[id] != 0) return std::nullopt;
    const auto shared = partners(id);
    if (shared.empty()) return std::nullopt;
    const NodeId other =
        std::ranges::max_element(shared, {}, [](const auto& each) { return each.second; })->first;
    const auto [first, second] = in_order({id, other});
    const Verdict verdict = judge_.merging(first, second);
    if (!std::holds_alternative<Refusal>(verdict)) return std::nullopt;
    const std::vector<int>& origins = graph_.node(other).origins;
    return RefusedNeighbour{origins.empty() ? kNone : origins[0], std::get<Refusal>(verdict)};
  }

  [[nodiscard]] std::vector<RefusedPair> refusals() const {
    std::vector<RefusedPair> found;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const auto& [other, bytes] : partners(id)) {
        if (other < id) continue;
        const Verdict verdict = judge_.merging(id, other);
        if (const auto* refusal = std::get_if<Refusal>(&verdict))
          found.push_back({id, other, *refusal, bytes});
      }
    }
    return found;
  }

 private:
  [[nodiscard]] bool is_loop(NodeId id) const {
    return id != kNone && graph_.exists(id) && graph_.node(id).plain_loop() != nullptr;
  }

  [[nodiscard]] double bytes_of(BufferId id) const { return bytes_[id]; }

  [[nodiscard]] double bytes_of(const std::vector<BufferId>& buffers) const {
    double total = 0;
    for (const BufferId id : buffers) total += bytes_of(id);
    return total;
  }

  [[nodiscard]] std::vector<NodeId> nearest_readers(BufferId buffer, NodeId to) const {
    const std::set<NodeId>& all = graph_.readers(buffer);
    auto first = all.lower_bound(to);
    auto last = first;
    for (int taken = 0; taken <= kNearestSiblings && (first != all.begin() || last != all.end());
         ++taken) {
      const bool goes_back =
          last == all.end() || (first != all.begin() && to - *std::prev(first) < *last - to);
      goes_back ? --first : ++last;
    }
    std::vector<NodeId> readers(first, last);
    std::erase_if(readers, [&](NodeId id) { return id == to || !is_loop(id); });
    return readers;
  }

  // Such readers share no traffic, and a pack saves their launches with one body for all.
  [[nodiscard]] bool takes_one_of_many_slices(NodeId id, BufferId buffer) const {
    if (count(graph_.readers(buffer)) < kFewestSlicesToPack) return false;
    const Loop& loop = *graph_.node(id).loop();
    return loop.points(loop.all_axes())->hint <=
           program_.buffers[buffer].layout.numel()->hint / kFewestSlicesToPack;
  }

  // Finds the loops that share a buffer with this one, and the traffic that a merge might save.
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
    // The result of a matmul of few rows is as small as the rows that it may share.
    const double weighed =
        graph_.node(id).has_dot() ? std::min(read, bytes_of(graph_.writes(id))) : read;
    for (const BufferId buffer : graph_.reads(id)) {
      if (is_loop(graph_.writer(buffer))) shared[graph_.writer(buffer)] += handed_over(buffer, id);
      // Sharing a small input is no reason to compute a large result long before it is needed.
      if (bytes_of(buffer) < kLeastShareOfReads * weighed) continue;
      if (bytes_of(buffer) < kLeastBytesForManyToShare &&
          count(graph_.readers(buffer)) > kNearestSiblings)
        continue;
      if (takes_one_of_many_slices(id, buffer)) continue;
      for (const NodeId sibling : nearest_readers(buffer, id)) shared[sibling] += bytes_of(buffer);
    }
    return shared;
  }

  [[nodiscard]] int ops_of(NodeId id) const {
    return is_loop(id) ? graph_.node(id).loop()->size() : 0;
  }

  // Counts the ops of the loops that a move concerns, which is about what judging it costs.
  [[nodiscard]] int64_t effort_of(Move move) const {
    if (move.second != kNone) return ops_of(move.first) + ops_of(move.second);
    int64_t ops = ops_of(graph_.writer(move.first));
    for (const NodeId reader : graph_.readers(move.first)) ops += ops_of(reader);
    return ops;
  }

  void remember(Move move, double saved_ns) {
    const int64_t effort = effort_of(move);
    effort_left_ -= effort;
    if (effort_left_ < 0 && effort > kMostEffortToRepeat)
      last_savings_[lasting_name(move)] = saved_ns;
  }

  // Gives a key for the move that stays the same while its loops grow.
  [[nodiscard]] Move lasting_name(Move move) const {
    if (move.second == kNone) return move;
    return std::minmax(lineages_[move.first], lineages_[move.second]);
  }

  // `id` is about to take in the work of `other`.
  void inherit_lineage(NodeId id, NodeId other) {
    if (ops_of(other) > ops_of(id)) lineages_[id] = lineages_[other];
  }

  // A move enters the queue with a guess, and is judged when it reaches the top. The guess is from
  // bytes alone, or else a remembered verdict, so that a refused move waits for all others.
  void propose(Move move, NodeId near, double bytes, double preference = 1) {
    const Target& target = targets_.of(graph_.node(near).loop()->device);
    ++tickets_;
    if (move.second == kNone) last_inlining_[move.first] = tickets_;
    const auto last = last_savings_.find(lasting_name(move));
    const double guess = target.launch_ns + std::max(0.0, bytes) / target.bytes_per_ns;
    queue_.push(last == last_savings_.end() ? preference * guess : last->second,
                {move, tickets_, true});
  }

  void propose_inlining(BufferId buffer) {
    const NodeId producer = graph_.writer(buffer);
    const auto readers = static_cast<double>(graph_.readers(buffer).size());
    const auto is_open = [&](NodeId id) -> bool { return is_open_[id]; };
    if (!is_loop(producer) || std::ranges::none_of(graph_.readers(buffer), is_open)) return;
    const double bytes = bytes_of(buffer);
    const double inputs = std::min(bytes_of(graph_.reads(producer)), 4 * bytes);
    const bool follows_matmul = std::ranges::any_of(graph_.reads(producer), [&](BufferId input) {
      return is_loop(graph_.writer(input)) && graph_.node(graph_.writer(input)).has_dot();
    });
    propose({buffer, kNone}, producer,
            kPreferenceForInlining * ((1 + readers) * bytes - (readers - 1) * inputs),
            follows_matmul ? kPreferenceForPrologue : 1);
  }

  // At the start a loop proposes merges only with later ones, so that nothing is proposed twice.
  void propose_around(NodeId id, bool is_start = false) {
    if (!is_loop(id)) return;
    Cancellation::poll();
    changed_at_[id] = is_start ? 0 : tickets_;
    for (const BufferId buffer : graph_.writes(id)) propose_inlining(buffer);
    for (const BufferId buffer : graph_.reads(id)) {
      if (!is_start && count(graph_.readers(buffer)) <= kMostReadersToFollow)
        propose_inlining(buffer);
    }
    for (const auto& [other, bytes] : partners(id)) {
      if ((!is_start || other > id) && (is_open_[id] || is_open_[other]))
        propose(std::minmax(id, other), id, bytes);
    }
  }

  // A move is void once it has been proposed anew.
  [[nodiscard]] bool is_current(const Candidate& candidate) const {
    const auto [first, second] = candidate.move;
    if (second == kNone)
      return is_loop(graph_.writer(first)) && last_inlining_[first] == candidate.ticket;
    return is_loop(first) && is_loop(second) &&
           candidate.ticket > std::max(changed_at_[first], changed_at_[second]);
  }

  [[nodiscard]] Move in_order(Move pair) const {
    return graph_.rank(pair.first) < graph_.rank(pair.second) ? pair
                                                              : Move(pair.second, pair.first);
  }

  void drain() {
    while (queue_.best_saving()) {
      Cancellation::poll();
      const Candidate top = queue_.pop();
      const bool is_inlining = top.move.second == kNone;
      const Move move = is_inlining ? top.move : in_order(top.move);
      Verdict verdict =
          is_inlining ? judge_.inlining(move.first) : judge_.merging(move.first, move.second);
      auto* accept = std::get_if<Accept>(&verdict);
      remember(move, accept == nullptr ? 0 : accept->saved_ns);
      if (accept == nullptr) continue;
      if (top.is_guess &&
          accept->saved_ns < kShareThatKeepsItsTurn * queue_.best_saving().value_or(0)) {
        queue_.push(accept->saved_ns, {top.move, top.ticket, false});
      } else if (is_inlining) {
        apply_inlining(move.first, std::move(*accept));
      } else {
        apply_merge(move, std::move(*accept));
      }
    }
  }

  // Makes a node of `loop`, with the origins and tokens of both `a` and `b`.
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
    guard_.apply(accept.edits);
    overlap_.merge(pair.first, pair.second);
    inherit_lineage(pair.first, pair.second);
    graph_.merge(pair.first, pair.second, joint(std::move(change.loop), pair.first, pair.second),
                 accept.runs_late ? pair.second : pair.first);
    times_[pair.first] = change.ns;
    is_open_[pair.first] = true;
    drop_unread(std::move(were_read));
    propose_around(pair.first);
  }

  void apply_inlining(BufferId buffer, Accept accept) {
    const NodeId producer = graph_.writer(buffer);
    std::vector<BufferId> were_read;
    guard_.apply(accept.edits);
    const bool producer_vanishes = accept.changes.back().loop.ops.empty();
    for (Change& change : accept.changes) {
      extend(were_read, graph_.reads(change.node));
      if (producer_vanishes) inherit_lineage(change.node, producer);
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
      const auto cost = judge_.cost_of(rest);
      if (!cost) bug("removing a store has left a loop with no tiling");
      install(writer, joint(std::move(rest), writer, writer), cost->ns);
      propose_around(writer);
    }
  }

  const Program& program_;
  const Targets& targets_;
  Storages storages_;
  Dependencies graph_;
  PeakGuard guard_;
  OverlapGuard overlap_;
  std::vector<double> times_;
  std::vector<double> bytes_;  // Indexed by buffer.
  Judge judge_;
  MoveQueue queue_{[this](const Candidate& candidate) { return is_current(candidate); }};
  std::vector<bool> is_open_ = std::vector<bool>(graph_.size(), true);  // Moves need an open node.
  std::vector<uint64_t> changed_at_ = std::vector<uint64_t>(graph_.size());  // A ticket per node.
  std::vector<uint64_t> last_inlining_ = std::vector<uint64_t>(program_.buffers.size());
  uint64_t tickets_ = 0;
  // For each node: the first node that its loop has grown from, following the larger at each merge.
  std::vector<NodeId> lineages_ = std::vector<NodeId>(graph_.size());
  int64_t effort_left_ = kEffortForAnyGraph + kEffortForEachNode * graph_.size();
  std::map<Move, double> last_savings_;  // The key is lasting_name().
};

}  // namespace

Program fuse(Program program, const FusionSettings& settings) {
  // A long chain would else slip past a wait one loop at a time, as each step costs little.
  if (settings.communication.overlaps && program.communicates()) {
    FusionSettings strict = settings;
    strict.weight_of_overlap = HUGE_VAL;
    program.nodes = Fuser(program, strict).run().take_nodes();
  }
  program.nodes = Fuser(program, settings).run().take_nodes();
  return program;
}

Program fuse_matmuls(Program program, const FusionSettings& settings,
                     const std::map<BufferId, double>& library_ns,
                     std::map<BufferId, RefusedNeighbour>& refusals) {
  Fuser fuser(program, settings);
  fuser.attend_only_to(library_ns);
  fuser.run();
  for (const auto& [result, ns] : library_ns) {
    if (const auto refused = fuser.refused_neighbour(result)) refusals.emplace(result, *refused);
  }
  program.nodes = fuser.take_nodes();
  return program;
}

std::vector<RefusedPair> explain_refusals(Program fused, const FusionSettings& settings) {
  // Reuse was decided after fusion, and is no reason for a refusal.
  for (Buffer& buffer : fused.buffers) buffer.reuses = kNone;
  return Fuser(fused, settings).refusals();
}

}  // namespace fw
