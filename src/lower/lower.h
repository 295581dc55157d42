#pragma once

#include <array>
#include <functional>
#include <optional>
#include "lower/aten_graph.h"

namespace fw {

// Attention's dropout steps a row's seed by the first of these for each key, and mixes with the
// rest.
inline constexpr std::array<int32_t, 3> kDropoutMultipliers = {-0x61c88647, 0x7feb352d,
                                                               -0x7b935975};

struct LoweringSettings {
  bool draws_as_eager = false;
  bool allows_tf32 = false;
  std::optional<bool> generates_products = {};  // If it is unset, rules of thumb decide.
  // If it is set, attention is generated wherever that is possible, or never.
  std::optional<bool> generates_attention = {};
  // It estimates a node in nanoseconds, and gives infinity for a loop that no tiling covers.
  std::function<double(const Program&, const Node&)> time_of = {};
  bool has_wgmma = false;
  bool has_avx512 = false;
  std::vector<bool> body_has_effect = {};  // Indexed by the graph's bodies.
};

// Origin k of the program is node k of the graph.
struct Lowered {
  Program program;
  std::vector<View> views;                         // Each value's view, as it was first given.
  std::vector<int64_t> bounds;                     // A value lies in [0, bound), unless that is 0.
  std::vector<std::vector<BufferId>> temporaries;  // What each node's rule keeps for itself.
};

// Turns each operator into loops, views or a call. Nothing is fused yet.
Lowered lower_to_loops(const AtenGraph& graph, const LoweringSettings& settings);

// Gives the layout of each output of a program that stems from the graph.
std::vector<Arrangement> output_arrangements(const AtenGraph& graph, const Program& program);

// Lists the operators that become loops or views, by names such as "aten.add" or "aten.max.dim".
std::vector<std::string> lowered_operators();
// Lists the operators that go to a library on purpose.
std::vector<std::string> library_operators();
bool is_library_operator(const std::string& op);

}  // namespace fw
