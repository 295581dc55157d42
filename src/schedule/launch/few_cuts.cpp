#include "schedule/launch/few_cuts.h"

#include <array>
#include <set>

#include "ir/lifetimes.h"
#include "schedule/dependencies.h"
#include "support/containers.h"
#include "tiling/estimate.h"

namespace fw {
namespace {

// Peak memory may rise by a share of itself, plus some bytes.
constexpr int64_t kSharesOfPeak = 32;
constexpr int64_t kNegligibleBytes = 4 << 20;

// Takes nodes of one kind for as long as any is ready, cuts first, and else keeps their order.
std::vector<NodeId> alternate_rarely(const Dependencies& graph, const std::vector<Cut>& cuts) {
  std::vector<int> waiting(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId next : graph.successors(id)) ++waiting[next];
  }
  std::vector<NodeId> order;
  std::array<std::set<NodeId>, 2> ready;
  const auto kind_of = [&](NodeId id) -> size_t { return cuts[id] == Cut::None ? 1 : 0; };
  size_t kind = 0;
  for (NodeId end = 0; end < graph.size();) {
    for (const int epoch = graph.epoch(end); end < graph.size() && graph.epoch(end) == epoch;
         ++end) {
      if (waiting[end] == 0) ready[kind_of(end)].insert(end);
    }
    while (count(order) < end) {
      if (ready[kind].empty()) kind = 1 - kind;
      order.push_back(ready[kind].extract(ready[kind].begin()).value());
      for (const NodeId next : graph.successors(order.back())) {
        if (--waiting[next] == 0 && next < end) ready[kind_of(next)].insert(next);
      }
    }
  }
  return order;
}

}  // namespace

Program order_for_few_cuts(Program program, Capture capture, const Target& gpu) {
  if (capture == Capture::Never) return program;
  const std::vector<Cut> cuts = find_cuts(program, capture);
  const std::vector<CaptureRange> ranges = ranges_between(program, cuts);
  if (ranges.size() < 2) return program;
  const LaunchCosts costs = launch_costs(program, gpu);
  const auto is_wanted = [&](CaptureRange range) {
    return capture == Capture::Always || costs.times_of(range).is_launch_bound();
  };
  if (std::ranges::count_if(ranges, is_wanted) < 2) return program;

  Program gathered = program;
  Dependencies graph(gathered);
  const std::vector<NodeId> order = alternate_rarely(graph, cuts);
  gathered.nodes = std::move(graph).into_order(order);
  const int64_t peak = plan_memory(program).peak();
  const bool is_better =
      ranges_between(gathered, find_cuts(gathered, capture)).size() < ranges.size() &&
      plan_memory(gathered).peak() <= peak + peak / kSharesOfPeak + kNegligibleBytes;
  return is_better ? std::move(gathered) : std::move(program);
}

}  // namespace fw
