#pragma once

#include "lower/aten_graph.h"

namespace fw {

struct LoweringSettings {
  bool draws_as_eager = false;
  bool allows_tf32 = false;
  std::vector<bool> body_has_effect = {};  // For each of the graph's bodies.
};

// Origin k of the program is node k of the graph.
struct Lowered {
  Program program;
  std::vector<View> views;                         // By value, as each was first given.
  std::vector<int64_t> bounds;                     // By value. If not 0, it lies in [0, bound).
  std::vector<std::vector<BufferId>> temporaries;  // By node: what its rule keeps for itself.
};

// Turns each operator into loops, views or a call. Nothing is fused yet.
Lowered lower_to_loops(const AtenGraph& graph, const LoweringSettings& settings);

// How each output of a program that stems from the graph lies.
std::vector<Arrangement> output_arrangements(const AtenGraph& graph, const Program& program);

// The operators that become loops or views, by names such as "aten.add" or "aten.max.dim".
std::vector<std::string> lowered_operators();
// Those that go to a library on purpose.
std::vector<std::string> library_operators();
bool is_library_operator(const std::string& op);

}  // namespace fw
