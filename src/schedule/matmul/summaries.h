#pragma once

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// Never stores the result of a matmul that is only reduced and gathered from, as logits are by a
// loss, or scores by a top-k. The reductions become its epilogue. One gather for each row becomes
// a masked sum there too, and other gathers compute their elements anew.
//
// Tries the matmul at `position`, and returns true if it has changed the program. Unless it
// `is_forced`, it may cost only a little time.
bool summarise_matmul(Program& program, int position, const Target& target, bool is_forced);

}  // namespace fw
