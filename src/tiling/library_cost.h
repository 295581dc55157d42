#pragma once

#include <functional>

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

using SizeOf = std::function<int64_t(Expr)>;
inline int64_t traced_size(Expr size) { return size->hint; }

// Along a stride of 0 they count once.
double elements_of(const Layout& layout, const SizeOf& value_of = traced_size);

// A rough time for the arithmetic of a library call that takes and gives these tensors.
double arithmetic_ns(const std::string& name, std::vector<Layout> tensors, const Target& target,
                     const SizeOf& value_of = traced_size);

}  // namespace fw
