#pragma once

#include "ir/loop.h"

namespace fw {

// Has each point of a stencil compute a few neighbours, which share most loads. Gives nothing for
// any other loop.
std::optional<Loop> with_neighbouring_windows(const Loop& loop, int vector_axis);

}  // namespace fw
