#pragma once

#include "ir/program.h"

namespace fw {

// Has the library add a bias, or another call's result, to a product of floats or doubles as it
// sums that. Halves keep their sum, because eager rounds them before it.
Program fold_addends(Program program);

}  // namespace fw
