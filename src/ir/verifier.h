#pragma once

#include "ir/program.h"

namespace fw {

// Checks types, and that values, buffers and symbols are defined once and before their uses.
// Throws InternalError naming the node, its operators and their source lines.
void verify(const Program& program);

// "aten.exp (model.py:12: y = x.exp()), ..." for use in messages.
std::string describe_origins(const Program& program, const Node& node);

}  // namespace fw
