#include "lower/lower.h"

#include "lower/collectives.h"
#include "lower/site.h"
#include "support/cancellation.h"
#include "support/containers.h"

namespace fw {
namespace {

template <void AddFamily(Rules&)>
const Rules& rules_of() {
  static const Rules rules = [] {
    Rules built;
    AddFamily(built);
    return built;
  }();
  return rules;
}

std::set<int> storages_of_calls(const AtenGraph& graph) {
  std::set<int> storages;
  for (const AtenNode& node : graph.nodes) {
    const std::string& op = node.origin.op;
    if (node.is_host_call || (Rules::all().find(op) != nullptr && !is_library_operator(op)))
      continue;
    for_each_value(node.arguments,
                   [&](int value) { storages.insert(graph.values[value].storage); });
  }
  return storages;
}

void control_flow(Lowering& lowering, AtenNode node, const LoweringSettings& settings) {
  const auto has_effect = [&](int body) -> bool { return settings.body_has_effect[body]; };
  if (std::ranges::any_of(node.bodies, has_effect)) node.effect = Call::Effect::Ordered;
  lowering.add_call(node, ControlFlow{{node.builtin}, node.bodies});
}

void host_call(Lowering& lowering, AtenNode node) {
  // Asking a loop's result for its size would force it into memory.
  if (node.origin.op == "aten.sym_size.int") {
    const Site site(lowering, node);
    const Tensor tensor = lowering.tensor(site.argument(0).value);
    if (!lowering.is_from_call(tensor)) {
      node.arguments = {{Argument::of(tensor.sizes[site.dim(1, tensor.rank())]), kNone, {}}};
      node.builtin = Builtin::Identity;
    }
  }
  lowering.add_call(node, HostCall{node.builtin});
}

bool has_hidden_state(const std::string& name) {
  constexpr auto kMarks = std::to_array<std::string_view>(
      {"linalg", "cholesky", "geqrf", "ormqr", "triangular_solve", "lu_", "svd", "fft", "ctc_loss",
       "rnn", "sparse", "record_stream"});
  return std::ranges::any_of(kMarks, [&](std::string_view mark) {
    const size_t at = name.find(mark);
    return at != std::string::npos && at > 0 && std::isalpha(name[at - 1]) == 0;
  });
}

void lower_node(Lowering& lowering, const AtenNode& node, const LoweringSettings& settings) {
  if (node.written) return lower_user_kernel(lowering, node);
  if (!node.bodies.empty() && node.builtin != Builtin::None)
    return control_flow(lowering, node, settings);
  if (const Rule* own = rules_of<add_saving_rules>().find(node.origin.op))
    return (*own)(Site(lowering, node));
  if (node.is_host_call) return host_call(lowering, node);
  const std::string& op = node.origin.op;
  const bool is_custom =
      !op.starts_with("aten.") && !op.starts_with("prims.") && !op.starts_with("fusewire.");
  try {
    const Rule* rule = Rules::all().find(node.origin.op);
    decline_unless(!is_custom || op.find('.') == std::string::npos, "it is a custom operator");
    decline_unless(rule != nullptr && node.mutations.empty(), "no lowering exists for it");
    (*rule)(Site(lowering, node));
  } catch (const Declined& declined) {
    // Whatever the rule added before it gave up is dead code.
    lowering.add_call(node, OpaqueCall{is_custom, !is_custom && has_hidden_state(op)},
                      declined.what());
  }
}

}  // namespace

const Rules& Rules::all() {
  static const Rules rules = [] {
    Rules built;
    for (const auto add_family :
         {add_activation_rules,    add_arithmetic_rules, add_assert_rules,
          add_bag_rules,           add_distance_rules,   add_embed_rules,
          add_function_rules,      add_mask_rules,       add_grid_sampling_rules,
          add_interpolation_rules, add_quantize_rules,   add_recurrent_rules,
          add_sorting_rules,       add_top_rules,        add_special_rules,
          add_weight_norm_rules,   add_histogram_rules,  add_window_rules,
          add_complex_rules,       add_creation_rules,   add_gather_rules,
          add_library_rules,       add_loss_rules,       add_movement_rules,
          add_norm_rules,          add_padding_rules,    add_pooling_rules,
          add_random_rules,        add_reduction_rules,  add_scan_rules,
          add_scatter_rules,       add_softmax_rules,    add_view_rules,
          add_foreach_rules,       add_flex_rules,       add_attention_dropout_rules}) {
      add_family(built);
    }
    return built;
  }();
  return rules;
}

void Rules::add(std::string_view names, const Rule& rule) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    const std::string key =
        name.starts_with("prims.") || name.starts_with("fusewire") || name.starts_with("flex_")
            ? std::string(name)
            : cat("aten.", name);
    ensure(rules_.emplace(key, rule).second, key, " has two rules");
    names.remove_prefix(std::min(names.size(), name.size() + 1));
  }
}

const Rule* Rules::find(const std::string& op) const {
  auto found = rules_.find(op);
  if (found == rules_.end()) found = rules_.find(op.substr(0, op.rfind('.')));
  return found == rules_.end() ? nullptr : &found->second;
}

std::vector<std::string> Rules::names() const {
  std::vector<std::string> found;
  found.reserve(rules_.size());
  for (const auto& entry : rules_) found.push_back(entry.first);
  sort_unique(found);
  return found;
}

std::vector<std::string> library_operators() { return rules_of<add_library_rules>().names(); }

bool is_library_operator(const std::string& op) {
  return rules_of<add_library_rules>().find(op) != nullptr;
}

std::vector<std::string> lowered_operators() {
  auto names = Rules::all().names();
  std::erase_if(names, [libraries = library_operators()](const std::string& name) {
    return contains(libraries, name);
  });
  return names;
}

std::vector<Arrangement> output_arrangements(const AtenGraph& graph, const Program& program) {
  std::vector<Arrangement> arrangements(graph.outputs.size());
  for (size_t i = 0; i < arrangements.size(); ++i) {
    const View& view = program.outputs[i].view;
    if (!program.outputs[i].is(Argument::Kind::Tensor) ||
        view.addresses_like(graph.values[graph.outputs[i].value].layout))
      continue;
    arrangements[i] = {view.order(), view.padding()};
  }
  return arrangements;
}

Lowered lower_to_loops(const AtenGraph& graph, const LoweringSettings& settings) {
  Lowering lowering(graph, settings, storages_of_calls(graph));
  CollectiveLowering collectives(lowering);
  for (const AtenNode& node : graph.nodes) {
    Cancellation::poll();
    lowering.begin(node);
    try {
      collectives.finish_for(node);
      if (node.collective) {
        collectives.start(node);
      } else if (node.is_wait) {
        collectives.wait(node);
      } else {
        lower_node(lowering, node, settings);
      }
      lowering.end(node);
    } catch (const InternalError& error) {
      bug(error.what(), ", while lowering ", node.origin.op, " (", node.origin.source, ")");
    }
  }
  collectives.finish_all();
  return std::move(lowering).finish();
}

}  // namespace fw
