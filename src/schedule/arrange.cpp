#include "schedule/arrange.h"

#include "schedule/collectives/overlap.h"
#include "schedule/launch/few_cuts.h"
#include "schedule/launch/packing.h"
#include "schedule/memory/order.h"
#include "schedule/memory/reuse.h"

namespace fw {

Program arrange(Program program, const Targets& targets, bool packs, Capture capture,
                const Communication& communication) {
  Program ordered = order_for_few_cuts(order_for_memory(std::move(program)), capture, targets.gpu);
  ordered = reuse_dying_buffers(order_for_overlap(std::move(ordered), targets, communication));
  return packs ? pack_launches(std::move(ordered), targets) : std::move(ordered);
}

}  // namespace fw
