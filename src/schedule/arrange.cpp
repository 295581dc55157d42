#include "schedule/arrange.h"

#include "schedule/few_cuts.h"
#include "schedule/order.h"
#include "schedule/packing.h"
#include "schedule/reuse.h"

namespace fw {

Program arrange(Program program, const Targets& targets, bool packs, Capture capture) {
  Program ordered = order_for_few_cuts(order_for_memory(std::move(program)), capture, targets.gpu);
  ordered = reuse_dying_buffers(std::move(ordered));
  return packs ? pack_launches(std::move(ordered), targets) : std::move(ordered);
}

}  // namespace fw
