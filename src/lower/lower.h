#pragma once

#include "lower/aten_graph.h"

namespace fw {

struct LoweringSettings {
  bool draws_as_eager = false;
  std::vector<bool> body_has_effect = {};  // For each of the graph's bodies.
};

// Turns each operator into loops, views or a call. Nothing is fused yet.
Program lower_to_loops(const AtenGraph& graph, const LoweringSettings& settings);

// For each output that is not laid out as traced, its dimensions from outermost to innermost.
std::vector<std::vector<int>> output_orders(const AtenGraph& graph, const Program& lowered);

// The operators that become loops or views, by names such as "aten.add" or "aten.max.dim".
std::vector<std::string> lowered_operators();
// Those that go to a library on purpose.
std::vector<std::string> library_operators();

}  // namespace fw
