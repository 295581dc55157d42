#pragma once

#include "ir/program.h"

namespace fw {

// Where a loop computes again what an earlier one did, as each layer of a model may its mask, its
// readers get the earlier result. That has to be small beside the peak of memory.
Program share_equal_loops(Program program);

}  // namespace fw
