#pragma once

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// Brings together independent loops that can share a launch: those that differ only in their
// buffers and lengths, as the tensors of a list do, and small ones of any kind. It leaves the peak
// of memory as it is.
Program pack_launches(Program program, const Targets& targets);

}  // namespace fw
