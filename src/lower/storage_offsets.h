// Where a traced graph depends on the offsets of tensors in their storages.
#pragma once

#include "lower/aten_graph.h"

namespace fw {

// Tells whether the operator's result copies its first argument's whole storage, offset and all.
bool inherits_storage(const std::string& op);

// Tells, by storage, whether the graph's meaning depends on where its tensors lie in it.
std::vector<bool> absolutely_addressed(const AtenGraph& graph);

}  // namespace fw
