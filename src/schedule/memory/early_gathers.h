#pragma once

#include "ir/program.h"

namespace fw {

// A few elements that are gathered late keep a large buffer from being overwritten, as a loss's
// targets do with its logits. This gathers them before the loop that could overwrite it.
Program gather_before_overwriting(Program program);

}  // namespace fw
