#pragma once

#include "ir/program.h"

namespace fw {

// Gives attention its keys and values from before their heads were repeated, where its library has
// grouped-query attention and nothing else needs the repeats. What made them is left as dead code.
Program share_heads(Program program);

}  // namespace fw
