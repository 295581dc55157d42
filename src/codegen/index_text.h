#pragma once

#include <functional>
#include <string>

#include "ir/loop.h"

namespace fw {

// Spells an index as an expression of the generated code, with `variables` for its axes.
std::string index_text(Expr index, const std::vector<std::string>& variables,
                       const std::function<std::string(ValueId)>& indirect);

}  // namespace fw
