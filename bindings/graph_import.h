#pragma once

#include <nanobind/nanobind.h>

#include "partition/partition.h"

namespace fw {

// Converts a fusewire._graph.Graph.
Collective import_collective(nanobind::handle collective);
AtenGraph import_graph(nanobind::handle graph);

JointGraph import_joint_graph(nanobind::handle joint);

}  // namespace fw
