#pragma once

#include "ir/program.h"

namespace fw {

// Of a few orders that the dependencies allow, the one with the lowest peak of memory. The given
// one stays unless another is clearly better, since it finds most in the caches.
Program order_for_memory(Program program);

}  // namespace fw
