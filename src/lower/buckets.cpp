#include "lower/buckets.h"

#include <map>
#include <numeric>
#include <set>

#include "lower/lower.h"

namespace fw {
namespace {

constexpr int kMostMembers = 32;

using Bucket = std::vector<int>;  // It holds positions of nodes.

// Gives the largest of what `by_value` has for the node's arguments.
int latest_among(const AtenNode& node, const std::vector<int>& by_value) {
  int latest = kNone;
  for_each_value(node.arguments, [&](int value) { latest = std::max(latest, by_value[value]); });
  return latest;
}

void set_results(const AtenNode& node, std::vector<int>& by_value, int number) {
  for (const int value : node.results) {
    if (value != kNone) by_value[value] = number;
  }
}

// No collective moves past a fence.
bool is_fence(const AtenNode& node) {
  const bool is_harmless = node.collective || node.is_wait || node.is_host_call ||
                           node.hazards.is_random || is_library_operator(node.origin.op);
  return node.effect == Call::Effect::Mutates || node.hazards.may_communicate ||
         (node.effect != Call::Effect::None && !is_harmless) || !node.bodies.empty() ||
         !node.after_values.empty() || !node.after_nodes.empty();
}

class Grouper {
 public:
  Grouper(const AtenGraph& graph, const Communication& communication)
      : graph_(graph),
        communication_(communication),
        latest_member_(graph.values.size(), kNone),
        latest_other_(graph.values.size(), kNone) {
    for (const AtenNode& node : graph.nodes)
      awaited_.insert(node.after_nodes.begin(), node.after_nodes.end());
  }

  std::vector<Bucket> run() && {
    for (int position = 0; position < count(graph_.nodes); ++position) visit(position);
    close_all();
    return std::move(closed_);
  }

 private:
  [[nodiscard]] const AtenValue& input_of(const AtenNode& collective) const {
    return graph_.values[collective.arguments[0].items[0].value];
  }

  [[nodiscard]] bool is_small(int position) const {
    const AtenNode& node = graph_.nodes[position];
    if (!node.collective || !node.may_share_call || awaited_.contains(position) || is_fence(node))
      return false;
    const AtenValue& input = input_of(node);
    const Link link = communication_.link_for(*node.collective, input.device);
    return !graph_.depends_on_data(input.layout.numel()) &&
           input.layout.numel()->hint * size_of(input.dtype) <=
               link.most_bytes_to_bucket(*node.collective);
  }

  [[nodiscard]] bool are_alike(const AtenNode& a, const AtenNode& b) const {
    return a.collective == b.collective && input_of(a).dtype == input_of(b).dtype &&
           input_of(a).device == input_of(b).device &&
           std::ranges::equal(std::span(a.arguments).subspan(1), std::span(b.arguments).subspan(1));
  }

  // A node can move if it affects others only through its results.
  [[nodiscard]] bool can_run_later(const AtenNode& node) const {
    const auto has_new_sizes = [&](int value) {
      return value != kNone && graph_.depends_on_data(graph_.values[value].layout.numel());
    };
    return (node.effect == Call::Effect::None || node.is_wait) && !node.is_host_call &&
           node.mutations.empty() && !node.written &&
           std::ranges::none_of(node.results, has_new_sizes);
  }

  void visit(int position) {
    const AtenNode& node = graph_.nodes[position];
    int member = latest_among(node, latest_member_);
    int other = latest_among(node, latest_other_);
    const bool needs_open = member >= first_open_;
    if (is_fence(node) || (needs_open && !can_run_later(node))) close_all();
    is_in_demand_ |=
        member >= first_open_ && (other >= first_open_ || is_library_operator(node.origin.op));
    if (node.collective) {
      // Ranks of another group may see other sizes, and so must keep their place in the order.
      if (!open_.empty() && graph_.nodes[open_[0][0]].collective->group != node.collective->group)
        close_all();
      const bool joins = is_small(position);
      // Large gathers would else all have to run before the first work that needs a small one.
      if (!joins && is_in_demand_) close_all();
      if (joins) join(position);
      (joins ? member : other) = position;
    }
    set_results(node, latest_member_, member);
    set_results(node, latest_other_, other);
  }

  void join(int position) {
    const auto bucket = std::ranges::find_if(open_, [&](const Bucket& open) {
      return are_alike(graph_.nodes[open[0]], graph_.nodes[position]);
    });
    first_open_ = std::min(first_open_, position);
    if (bucket == open_.end()) return open_.push_back({position});
    bucket->push_back(position);
    if (count(*bucket) == kMostMembers) close_all();
  }

  void close_all() {
    for (Bucket& bucket : open_) {
      if (bucket.size() > 1) closed_.push_back(std::move(bucket));
    }
    open_.clear();
    first_open_ = INT32_MAX;
    is_in_demand_ = false;
  }

  const AtenGraph& graph_;
  const Communication& communication_;
  std::set<int> awaited_;
  // For each value: the last small collective that it depends on, and the last of the others.
  std::vector<int> latest_member_;
  std::vector<int> latest_other_;
  std::vector<Bucket> open_;  // None depends on another.
  std::vector<Bucket> closed_;
  int first_open_ = INT32_MAX;
  bool is_in_demand_ = false;  // Real work waits for an open bucket.
};

// A bucket runs where its last member did, and what needs an earlier member follows it.
std::vector<int> order_with(const AtenGraph& graph, const std::vector<Bucket>& buckets) {
  std::vector<std::pair<int, bool>> keys(graph.nodes.size(), {kNone, true});
  for (const Bucket& bucket : buckets) {
    for (const int member : bucket) keys[member] = {bucket.back(), false};
  }
  std::vector<int> available(graph.values.size(), kNone);
  for (int position = 0; position < count(keys); ++position) {
    int& at = keys[position].first;
    at = std::max({at, position, latest_among(graph.nodes[position], available)});
    set_results(graph.nodes[position], available, at);
  }
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int position) { return keys[position]; });
  return order;
}

}  // namespace

std::optional<AtenGraph> bucket_collectives(const AtenGraph& graph,
                                            const Communication& communication) {
  if (!communication.buckets || std::ranges::none_of(graph.nodes, &AtenNode::may_share_call))
    return std::nullopt;
  const std::vector<Bucket> buckets = Grouper(graph, communication).run();
  if (buckets.empty()) return std::nullopt;
  const std::vector<int> order = order_with(graph, buckets);
  AtenGraph bucketed = graph;
  std::vector<int> new_positions(order.size());
  for (int position = 0; position < count(order); ++position) {
    new_positions[order[position]] = position;
    bucketed.nodes[position] = graph.nodes[order[position]];
    for (int& earlier : bucketed.nodes[position].after_nodes) earlier = new_positions[earlier];
  }
  for (const Bucket& bucket : buckets) {
    for (const int member : bucket)
      bucketed.nodes[new_positions[member]].shares_next_call = member != bucket.back();
  }
  return bucketed;
}

}  // namespace fw
