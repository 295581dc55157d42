#include "partition/early_gradients.h"

#include <set>

#include "partition/linearity.h"
#include "schedule/chunks/chunks.h"
#include "schedule/chunks/group.h"
#include "support/containers.h"

namespace fw {
namespace {

// Early gradients may add this share of the libraries' time.
constexpr double kAddedTime = 0.04;
// What is spared must be this share of what the forward holds, or chunks would not lower the peak.
constexpr double kLeastShare = 0.5;
// What lies between the tangent and the chunks may run twice, so it must be this much smaller.
constexpr double kSmallAncestor = 8;
constexpr int kMostSeeds = 3;

struct Candidate {
  EarlyGradients gradients;
  double bytes = 0;
  double added_ns = 0;
  double spared_bytes = 0;  // The forward need no longer save so many.
};

class Finder {
 public:
  Finder(const JointGraph& joint, const Lowered& lowered, const PartitionCosts& costs)
      : joint_(joint),
        graph_(joint.graph),
        lowered_(lowered),
        costs_(costs),
        accessors_(lowered.program) {}

  [[nodiscard]] double bytes_of(int value) const {
    const AtenValue& traced = graph_.values[value];
    return traced.dtype == DType::Object ? 0 : traffic_of(traced.layout, traced.dtype);
  }

  // Gives the gradients that would make `saved` needless, if they can be had chunk by chunk.
  [[nodiscard]] std::optional<Candidate> in_place_of(int saved, const Partition& usual) const {
    const Program& program = lowered_.program;
    const BufferId seed = lowered_.views[saved].buffer;
    if (seed == kNone) return std::nullopt;
    for (const Dimension& dimension : Dimension::all_in(program.buffers[seed].layout)) {
      const auto group = ChunkGroup::around(program, accessors_, seed, dimension);
      if (!group || leaves_large_tensor(*group, saved)) continue;
      std::set<int> early;
      std::set<int> forward;
      for (const auto& [position, member] : group->members())
        (is_late(member.node.origins[0]) ? early : forward).insert(member.node.origins[0]);
      EarlyGradients found{kNone, results_of(early)};
      if (!find_tangent(found, early, bytes_of(saved) / kSmallAncestor) || !are_proportional(found))
        continue;
      Candidate candidate = priced(std::move(found), forward);
      for (const Partition::Saved& other : usual.saved) {
        if (group->is_local(lowered_.views[other.value].buffer))
          candidate.spared_bytes += costs_.values[other.value].held_bytes;
      }
      return candidate;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool is_late(int node) const {
    return node < count(graph_.nodes) &&
           costs_.nodes[node].recompute == NodeCost::Recompute::Backward;
  }

  // The backward scales the gradients, and no epilogue hides the arithmetic of the forward's loops.
  [[nodiscard]] Candidate priced(EarlyGradients gradients, const std::set<int>& forward) const {
    Candidate found{std::move(gradients)};
    for (const int value : found.gradients.values) found.bytes += bytes_of(value);
    found.added_ns = 2 * found.bytes / costs_.bytes_per_ns;
    for (const int node : forward) {
      if (node < count(graph_.nodes) && costs_.nodes[node].recompute == NodeCost::Recompute::Loops)
        found.added_ns += costs_.nodes[node].again_ns;
    }
    return found;
  }

  // Tells whether the group ends before something of the seed's shape has been reduced.
  [[nodiscard]] bool leaves_large_tensor(const ChunkGroup& group, int saved) const {
    return std::ranges::any_of(group.dimensions(), [&](const auto& entry) {
      return !group.is_local(entry.first) &&
             2 * lowered_.program.buffers[entry.first].layout.numel()->hint >
                 graph_.values[saved].layout.numel()->hint;
    });
  }

  // Lists what these nodes give to the rest of the backward.
  [[nodiscard]] std::vector<int> results_of(const std::set<int>& nodes) const {
    std::vector<int> results;
    const auto note = [&](int value) {
      if (nodes.contains(costs_.values[value].maker)) push_unique(results, value);
    };
    for (int node = 0; node < count(graph_.nodes); ++node) {
      if (nodes.contains(node)) continue;
      for (const NodeCost::Need& need : costs_.nodes[node].needs) note(need.value);
    }
    for (const int value : joint_.gradients) note(costs_.bases[value]);
    return results;
  }

  // Walks back from the early nodes. All that they need of the backward must stem from one scalar.
  bool find_tangent(EarlyGradients& found, const std::set<int>& early, double most_bytes) const {
    std::vector<int> pending(early.begin(), early.end());
    std::set<int> seen = early;
    bool is_movable = true;
    while (!pending.empty() && is_movable) {
      const AtenNode& node = graph_.nodes[pending.back()];
      pending.pop_back();
      is_movable = node.effect == Call::Effect::None && node.hazards == Hazards() &&
                   node.mutations.empty() && node.bodies.empty() && node.after_nodes.empty() &&
                   node.after_values.empty() && !node.collective;
      for_each_value(node.arguments, [&](int value) {
        const int base = costs_.bases[value];
        const ValueCost& cost = costs_.values[base];
        is_movable &= !cost.is_overwritten;
        if (!cost.is_late) return;
        if (cost.maker == kNone) {
          is_movable &= found.tangent == kNone || found.tangent == base;
          found.tangent = base;
        } else if (seen.insert(cost.maker).second) {
          is_movable &= bytes_of(base) <= most_bytes;
          pending.push_back(cost.maker);
        }
      });
    }
    return is_movable && found.tangent != kNone && graph_.values[found.tangent].layout.rank() == 0;
  }

  [[nodiscard]] bool are_proportional(const EarlyGradients& found) const {
    const BufferId source = lowered_.views[found.tangent].buffer;
    if (source == kNone || found.values.empty()) return false;
    const std::vector<bool> is_proportional = proportional_to(lowered_.program, source);
    return std::ranges::all_of(found.values, [&](int value) {
      const BufferId id = lowered_.views[value].buffer;
      return id != kNone && is_proportional[id] && graph_.values[value].layout.is_dense() &&
             graph_.values[value].device == graph_.values[found.tangent].device;
    });
  }

  const JointGraph& joint_;
  const AtenGraph& graph_;
  const Lowered& lowered_;
  const PartitionCosts& costs_;
  Accessors accessors_;
};

}  // namespace

std::optional<EarlyGradients> find_early_gradients(const JointGraph& joint, const Lowered& lowered,
                                                   const PartitionCosts& costs,
                                                   const Partition& usual,
                                                   std::optional<int64_t> chunk_bytes) {
  const auto held_by = [&](int value) { return costs.values[value].held_bytes; };
  std::vector<int> seeds;
  double held = 0;
  for (const Partition::Saved& saved : usual.saved) {
    held += held_by(saved.value);
    if (held_by(saved.value) > static_cast<double>(chunk_bytes.value_or(kLargestWholeBytes)))
      seeds.push_back(saved.value);
  }
  if (seeds.empty()) return std::nullopt;
  // Among equals the last is nearest to the loss.
  std::ranges::sort(seeds, std::greater(),
                    [&](int value) { return std::pair(held_by(value), value); });
  seeds.resize(std::min(count(seeds), kMostSeeds));

  const Finder finder(joint, lowered, costs);
  for (const int seed : seeds) {
    auto found = finder.in_place_of(seed, usual);
    if (!found) continue;
    const bool pays = found->spared_bytes >= kLeastShare * (held + found->bytes) &&
                      found->added_ns <= kAddedTime * costs.call_ns;
    if (found->bytes < found->spared_bytes && (pays || chunk_bytes))
      return std::move(found->gradients);
  }
  return std::nullopt;
}

}  // namespace fw
