#pragma once

#include "ir/program.h"

namespace fw {

// A bias that several batches share is copied, where a GPU would gather it or read it across its
// lines. If it is rounded to a half type later, the copy has that type, and is fetched in tiles.
void copy_shared_biases(Program& program);

}  // namespace fw
