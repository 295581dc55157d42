#include "partition/partition.h"

#include <cmath>

#include "partition/costs.h"
#include "partition/early_gradients.h"
#include "partition/min_cut.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Recompute = NodeCost::Recompute;

// Holding a byte until the backward costs as much as moving this many.
constexpr double kUsualMemoryWeight = 0.25;
constexpr double kHighestMemoryWeight = 1e5;
constexpr int kBisections = 14;
// With no budget, this share of the libraries' time may buy memory, up to this memory weight.
constexpr double kTimeForMemory = 0.018;
constexpr double kHighestUsualMemoryWeight = 2;
// The statistics of long rows fit in this. With them, rows can be computed again piece by piece.
constexpr double kLowestBudget = 1e-3;
// Equal layers would all tip at one weight. Early ones go first, as they hold memory longest.
constexpr double kPreferenceForEarly = 0.2;
// The host takes this long to hand a saved tensor through autograd.
constexpr double kHandoverNs = 2500;
// PyTorch's share of a step is about this, and so much more for each input.
constexpr double kHostNs = 500e3;
constexpr double kHostNsForEachInput = 25e3;
// The loops of a step move about this many times the bytes that it saves.
constexpr double kPassesOverSaved = 4;
// Each of these capacities outweighs any sum of those before it.
constexpr double kUnitsPerNs = 16;
constexpr int64_t kForUnwanted = int64_t{1} << 46;
constexpr int64_t kForOverwritten = int64_t{1} << 56;

int64_t capacity_of(double ns) { return std::llround(std::min(ns * kUnitsPerNs, 0x1p44)); }

struct Solution {
  Partition partition;
  double held_bytes = 0;
  double ns = 0;
};

// The sink's side is the backward. An operator there runs in it; a value is `kept` if the backward
// needs it in any way, and `loaded` if a loop of the backward reads it.
class FlowModel {
 public:
  FlowModel(const JointGraph& joint, const PartitionCosts& costs, bool repeats_calls,
            double handover_ns = 0)
      : joint_(joint), costs_(costs), repeats_calls_(repeats_calls), handover_ns_(handover_ns) {}

  [[nodiscard]] Solution cut(double memory_weight) const {
    Network network(kept(count(costs_.values)));
    for (int node = 0; node < count(costs_.nodes); ++node)
      connect_node(network, node, memory_weight);
    for (int value = 0; value < count(costs_.values); ++value)
      connect_value(network, value, memory_weight);
    for (const int value : joint_.gradients)
      network.connect(kept(costs_.bases[value]), Network::kSink);
    const std::vector<bool> is_backward = std::move(network).cut();

    Solution found;
    for (int node = 0; node < count(costs_.nodes); ++node) {
      const NodeCost& cost = costs_.nodes[node];
      if (cost.recompute != Recompute::View && !is_backward[running(node)]) continue;
      found.partition.recomputed.push_back(node);
      extend(found.partition.temporaries, cost.temporaries);
      found.held_bytes += cost.temporary_bytes;
      found.ns += again_ns(cost);
    }
    for (int value = 0; value < count(costs_.values); ++value) {
      const ValueCost& cost = costs_.values[value];
      if (!is_backward[kept(value)] || cost.is_late || is_backward[maker_of(value)]) continue;
      found.partition.saved.push_back(cost.form);
      found.held_bytes += cost.held_bytes;
      found.ns += handover_ns_ + cost.write_ns + (is_backward[loaded(value)] ? cost.read_ns : 0);
    }
    return found;
  }

  // Moves the memory weight from `good` towards `bad` as far as the min-cut stays acceptable.
  template <class Accepts>
  [[nodiscard]] Solution last_accepted(double good, double bad, Accepts accepts) const {
    Solution best = cut(good);
    for (int step = 0; step < kBisections && accepts(best); ++step) {
      const double memory_weight = std::sqrt(good * bad);
      Solution tried = cut(memory_weight);
      (accepts(tried) ? good : bad) = memory_weight;
      if (accepts(tried)) best = std::move(tried);
    }
    return best;
  }

 private:
  static int running(int node) { return 2 + node; }
  [[nodiscard]] int kept(int value) const { return running(count(costs_.nodes)) + 2 * value; }
  [[nodiscard]] int loaded(int value) const { return kept(value) + 1; }
  [[nodiscard]] int maker_of(int value) const {
    const int node = costs_.values[value].maker;
    return node == kNone ? Network::kSource : running(node);
  }

  [[nodiscard]] double again_ns(const NodeCost& cost) const {
    return cost.again_ns + count(cost.temporaries) * handover_ns_;
  }

  void connect_node(Network& network, int node, double memory_weight) const {
    const NodeCost& cost = costs_.nodes[node];
    for (const auto& [value, is_loaded] : cost.needs)
      network.connect(is_loaded ? loaded(value) : kept(value), running(node));
    if (cost.recompute == Recompute::Backward)
      return network.connect(running(node), Network::kSink);
    if (cost.recompute == Recompute::Never ||
        (cost.recompute == Recompute::Call && !repeats_calls_))
      return network.connect(Network::kSource, running(node));

    const double tie_break = 1 + kPreferenceForEarly * node / count(costs_.nodes);
    network.connect(Network::kSource, running(node),
                    capacity_of(tie_break * again_ns(cost) +
                                memory_weight * cost.temporary_bytes / costs_.bytes_per_ns));
  }

  void connect_value(Network& network, int value, double memory_weight) const {
    const ValueCost& cost = costs_.values[value];
    if (cost.is_late || costs_.bases[value] != value) return;
    int64_t keeping = capacity_of(handover_ns_ + cost.write_ns +
                                  memory_weight * cost.held_bytes / costs_.bytes_per_ns);
    if (cost.is_unwanted) keeping += kForUnwanted;
    if (cost.is_overwritten) keeping += kForOverwritten;
    network.connect(maker_of(value), kept(value), keeping);
    network.connect(maker_of(value), loaded(value), capacity_of(cost.read_ns));
    network.connect(kept(value), loaded(value));
  }

  const JointGraph& joint_;
  const PartitionCosts& costs_;
  bool repeats_calls_;
  double handover_ns_;
};

// The host's time is free while a GPU has more to do.
bool waits_for_host(const JointGraph& joint, const PartitionCosts& costs, const Solution& cut) {
  const double device_ns = costs.call_ns + kPassesOverSaved * cut.held_bytes / costs.bytes_per_ns;
  return costs.is_on_cpu || device_ns < kHostNs + kHostNsForEachInput * count(joint.graph.inputs);
}

}  // namespace

Partition partition(const JointGraph& joint, const Targets& targets, LoweringSettings settings,
                    std::optional<int64_t> chunk_bytes) {
  if (!(joint.budget >= 0 && joint.budget <= 1))  // NOLINT(*-simplify-boolean-expr): NaN fails too.
    fail("activation_memory_budget must lie between 0 and 1, not ", shortest_decimal(joint.budget));
  settings.body_has_effect.resize(joint.graph.bodies.size());
  const Lowered lowered = lower_to_loops(joint.graph, settings);
  const PartitionCosts costs = find_costs(joint, lowered, targets, settings.generates_attention);
  Solution best = FlowModel(joint, costs, false).cut(kUsualMemoryWeight);
  const bool is_host_bound = waits_for_host(joint, costs, best);
  const FlowModel usual(joint, costs, false, is_host_bound ? kHandoverNs : 0);
  if (is_host_bound) best = usual.cut(kUsualMemoryWeight);
  const double most_ns = best.ns + kTimeForMemory * costs.call_ns;
  if (costs.call_ns > 0) {
    best = usual.last_accepted(kUsualMemoryWeight, kHighestUsualMemoryWeight,
                               [&](const Solution& cut) { return cut.ns <= most_ns; });
  }
  if (joint.budget == 1)
    best.partition.early = find_early_gradients(joint, lowered, costs, best.partition, chunk_bytes);
  const double most_bytes = std::max(joint.budget, kLowestBudget) * best.held_bytes;
  if (best.held_bytes <= most_bytes) return best.partition;
  // A higher memory weight keeps less, so the lowest that meets the budget costs the least time.
  return FlowModel(joint, costs, true)
      .last_accepted(kHighestMemoryWeight, kUsualMemoryWeight,
                     [&](const Solution& cut) { return cut.held_bytes <= most_bytes; })
      .partition;
}

}  // namespace fw
