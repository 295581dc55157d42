#pragma once

#include "ir/program.h"

namespace fw {

// Picks the order with the lowest peak memory from a few that the dependencies allow. The given one
// stays unless another is clearly better, since it finds most in the caches.
Program order_for_memory(Program program);

}  // namespace fw
