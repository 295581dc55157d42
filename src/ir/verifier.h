#pragma once

#include "ir/program.h"
#include "support/error.h"

namespace fw {

class UnsoundNode : public InternalError {
 public:
  UnsoundNode(int node, const std::string& message) : InternalError(message), node(node) {}
  int node;
};

// Checks types, and that values, buffers and symbols are defined once and before their uses.
// Throws InternalError naming the node, its operators and their source lines.
void verify(const Program& program);

// Gives "aten.exp (model.py:12: y = x.exp()), ..." for use in messages.
std::string describe_origins(const Program& program, const Node& node);

}  // namespace fw
