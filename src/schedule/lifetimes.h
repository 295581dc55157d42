#pragma once

#include "ir/program.h"

namespace fw {

// For each node, the buffers that nothing needs after it. Inputs are among them, outputs are not.
std::vector<std::vector<BufferId>> last_uses(const Program& program);

}  // namespace fw
