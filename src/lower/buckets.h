#pragma once

#include "ir/link.h"
#include "lower/aten_graph.h"

namespace fw {

// Brings small independent collectives together, so that each such bucket becomes one call.
//
// All ranks must form the same buckets, though their shapes may differ. So this runs on the traced
// graph, and knows only how its operators depend on each other and which collectives are small.
// Gives nothing if there is no bucket to form.
std::optional<AtenGraph> bucket_collectives(const AtenGraph& graph,
                                            const Communication& communication);

}  // namespace fw
