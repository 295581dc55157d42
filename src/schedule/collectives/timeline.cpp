#include "schedule/collectives/timeline.h"

#include <map>

#include "support/containers.h"
#include "tiling/estimate.h"
#include "tiling/plan.h"

namespace fw {

Timeline estimate_timeline(const Program& program, const Targets& targets,
                           const Communication& communication) {
  Timeline timeline;
  Clock clock;
  std::map<BufferId, int> transfer_of;
  for (int position = 0; position < count(program.nodes); ++position) {
    const Node& node = program.nodes[position];
    timeline.nodes.push_back(clock.work(estimate(program, node, targets).ns));
    if (node.is<Collective>()) {
      for (const BufferId id : node.writes()) transfer_of[id] = count(timeline.transfers);
      timeline.transfers.push_back(
          {position, position, clock.send(communication.ns(*node.call(), program.buffers))});
    }
    const auto awaited = transfer_of.find(program.awaited_by(node));
    if (awaited == transfer_of.end()) continue;
    timeline.transfers[awaited->second].wait = position;
    const Period idle = timeline.nodes.back() =
        clock.wait_until(timeline.transfers[awaited->second].on_link.end);
    // The transfers ahead of it on the link may be what holds it up.
    for (int i = awaited->second; i >= 0 && timeline.transfers[i].on_link.end > idle.begin; --i) {
      Timeline::Transfer& transfer = timeline.transfers[i];
      transfer.exposed_ns += transfer.on_link.end - std::max(idle.begin, transfer.on_link.begin);
    }
  }
  timeline.ns = clock.now;
  return timeline;
}

}  // namespace fw
