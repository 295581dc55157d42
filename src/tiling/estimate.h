#pragma once

#include <functional>

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

using SizeOf = std::function<int64_t(Expr)>;

// Along a stride of 0 they count once.
double elements_of(const Layout& layout, const SizeOf& value_of = traced_size);
double traffic_of(const Layout& layout, DType dtype, const SizeOf& value_of = traced_size);

// A rough time for a call, launch apart: that of its traffic, or of a library's arithmetic.
double call_ns(const Call& call, const std::vector<Buffer>& buffers, const Target& target,
               const SizeOf& value_of = traced_size);

}  // namespace fw
