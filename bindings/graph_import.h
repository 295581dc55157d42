#pragma once

#include <nanobind/nanobind.h>

#include "lower/aten_graph.h"

namespace fw {

// Converts a fusewire._graph.Graph.
AtenGraph import_graph(nanobind::handle graph);

}  // namespace fw
