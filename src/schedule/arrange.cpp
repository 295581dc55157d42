#include "schedule/arrange.h"

#include "schedule/order.h"
#include "schedule/packing.h"
#include "schedule/reuse.h"

namespace fw {

Program arrange(Program program, const Targets& targets, bool packs) {
  Program ordered = reuse_dying_buffers(order_for_memory(std::move(program)));
  return packs ? pack_launches(std::move(ordered), targets) : std::move(ordered);
}

}  // namespace fw
