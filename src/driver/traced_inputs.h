#pragma once

#include "lower/aten_graph.h"
#include "runtime/executor/preconditions.h"

namespace fw {

// Gives what the inputs of a later call must have in common with those of tracing.
Preconditions preconditions_of(const AtenGraph& graph, const Program& program);

}  // namespace fw
