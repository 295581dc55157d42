#pragma once

#include "ir/program.h"

namespace fw {

// An index is checked where an element is computed, and neither fusion nor the removal of dead code
// computes elements that nothing reads. Eager checks them all, so this makes an assert of each
// check whose loop's results may not all be needed.
Program keep_index_checks(Program program);

}  // namespace fw
