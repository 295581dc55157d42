#pragma once

#include "ir/program.h"

namespace fw {

// Has a loop write its result over a buffer that it is the last to read, where each element is
// read and then written by the same thread. It keeps the order of the nodes.
Program reuse_dying_buffers(Program program);

}  // namespace fw
