#pragma once

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// Horizontal fusion: packs independent loops into one launch. They are either a family, whose loops
// differ only in their buffers and lengths, as for the tensors of a list, or small ones of any
// kind. Peak memory stays as it is.
Program pack_launches(Program program, const Targets& targets);

}  // namespace fw
