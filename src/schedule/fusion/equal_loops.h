#pragma once

#include "ir/program.h"

namespace fw {

// CSE of whole loops: where one repeats an earlier one, as each layer of a model may for its mask,
// its readers get the earlier result. That has to be small beside peak memory.
Program share_equal_loops(Program program);

}  // namespace fw
