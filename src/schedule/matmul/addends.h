#pragma once

#include "ir/program.h"

namespace fw {

// Has the library add a bias, or another call's result, to an f32 or f64 matmul, as addmm does.
// Halves keep their separate add, because eager rounds them before it.
Program fold_addends(Program program);

}  // namespace fw
