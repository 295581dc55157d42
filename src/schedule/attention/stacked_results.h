#pragma once

#include "ir/program.h"

namespace fw {

// Divides a loop that stacks the results of tile programs, such as the gradients of queries, keys
// and values from one projection. Each slice gets a loop that can become its program's epilogue.
Program unstack_results(Program program);

}  // namespace fw
