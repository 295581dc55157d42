#include "tiling/estimate.h"

#include "tiling/library_cost.h"
#include "tiling/plan.h"

namespace fw {
namespace {

// The host takes so long for a launch with its allocations, and for a call through the dispatcher.
constexpr double kHostNsPerKernel = 4000;
constexpr double kHostNsPerCall = 14000;
// Of extra work, these shares of the arithmetic and of the cache's traffic are not hidden.
constexpr double kExposedShareOfOps = 0.5;
constexpr double kExposedShareOfCache = 1.0 / 3;

template <class Visit>
void for_each_tensor(const Call& call, const Visit& visit) {
  for (const auto* arguments : {&call.arguments, &call.results}) {
    for_each_leaf(*arguments, [&](const Argument& leaf) {
      if (leaf.is(Argument::Kind::Tensor)) visit(leaf.view);
    });
  }
}

// Gives a size that the node's time grows with.
Expr units_of(const Node& node) {
  if (const Loop* loop = node.loop()) return loop->points(loop->all_axes());
  Expr most = multiply_adds(*node.call());
  for_each_tensor(*node.call(), [&](const View& view) {
    if (view.numel()->hint > most->hint) most = view.numel();
  });
  return most;
}

}  // namespace

Estimate estimate(const Program& program, const Node& node, const Target& target) {
  if (const Loop* loop = node.loop()) {
    Estimate found = estimate_kernel(*loop, program.buffers, target).value_or(Estimate());
    // The members of a pack wait for the launch and for memory together.
    if (node.is_packed) found.ns = std::max(0.0, found.ns - target.launch_ns - target.latency_ns);
    return found;
  }
  const Call& call = *node.call();
  if (call.is<Wait>() || (call.is<HostCall>() && !call.is<ControlFlow>())) return {};
  if (call.is<Collective>()) return {target.launch_ns};  // Its transfer takes the link's time.
  double bytes = 0;
  for_each_tensor(call, [&](const View& view) {
    bytes += traffic_of(view, program.buffers[view.buffer].dtype);
  });
  if (call.is<LibraryCall>()) return {library_ns(call, bytes, program.buffers, target), bytes};
  return {target.launch_ns + bytes / target.bytes_per_ns, bytes};
}

double added_ns(const ExtraWork& work, const Target& target) {
  const double bytes = work.memory_bytes + kExposedShareOfCache * work.cache_bytes;
  return bytes / target.bytes_per_ns / std::min(1.0, work.busy_share / target.saturating_share) +
         kExposedShareOfOps * work.ops / target.ops_per_ns / work.busy_share;
}

LaunchCosts launch_costs(const Program& program, const Target& gpu) {
  LaunchCosts costs{{}, gpu.bytes_per_ns};
  for (const Node& node : program.nodes) {
    LaunchCosts::Entry& entry = costs.nodes.emplace_back();
    if (node.is<HostCall>() || program.device_of(node) == kCpu) continue;
    double ns = estimate(program, node, gpu).ns;
    if (!node.is_packed) {
      entry.is_call = node.loop() == nullptr && !node.is<TritonCall>();
      entry.host_ns = entry.is_call ? kHostNsPerCall : kHostNsPerKernel;
      // In a full queue, a launch overlaps the kernel before it.
      entry.fixed_ns = std::min(ns, gpu.launch_ns);
      ns = std::max(entry.fixed_ns, ns - gpu.launch_ns);
    }
    entry.units = units_of(node);
    entry.ns_per_unit =
        (ns - entry.fixed_ns) / static_cast<double>(std::max<int64_t>(1, entry.units->hint));
  }
  return costs;
}

}  // namespace fw
