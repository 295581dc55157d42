#include "graph_import.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "support/error.h"

namespace nb = nanobind;

namespace fw {
namespace {

Expr size_from(nb::handle size) {
  if (!nb::isinstance<nb::tuple>(size)) return nb::cast<int64_t>(size);
  const auto parts = nb::borrow<nb::tuple>(size);
  const auto operation = nb::cast<std::string>(parts[0]);
  if (operation == "symbol") {
    Range range;
    if (!parts[2].is_none()) range.low = Range::exactly(nb::cast<int64_t>(parts[2])).low;
    if (!parts[3].is_none()) range.high = Range::exactly(nb::cast<int64_t>(parts[3])).high;
    return Expr::symbol(nb::cast<int>(parts[1]), range, nb::cast<int64_t>(parts[4]));
  }
  using Binary = Expr (*)(Expr, Expr);
  for (const auto& [name, combine] : std::initializer_list<std::pair<const char*, Binary>>{
           {"+", operator+}, {"*", operator*}, {"//", floor_div}, {"%", mod}, {"min", min}, {"max", max}}) {
    if (operation != name) continue;
    Expr result = size_from(parts[1]);
    for (size_t i = 2; i < parts.size(); ++i) result = combine(result, size_from(parts[i]));
    return result;
  }
  bug("unknown operation on sizes: ", operation);
}

template <class Convert>
auto list_from(nb::handle items, Convert convert) {
  std::vector<decltype(convert(items))> converted;
  for (const nb::handle item : items) converted.push_back(convert(item));
  return converted;
}

AtenValue value_from(nb::handle given) {
  AtenValue value;
  if (const nb::object size = given.attr("size"); !size.is_none()) {
    value.size = size_from(size);
    return value;
  }
  value.dtype = dtype_named(nb::cast<std::string>(given.attr("dtype"))).value_or(DType::Opaque);
  value.device = nb::cast<int>(given.attr("device"));
  value.layout = {list_from(given.attr("sizes"), size_from),
                  list_from(given.attr("strides"), size_from)};
  value.storage_offset = size_from(given.attr("offset"));
  value.storage = nb::cast<int>(given.attr("storage"));
  return value;
}

AtenArgument argument_from(nb::handle given) {
  using Kind = Argument::Kind;
  AtenArgument argument;
  if (nb::isinstance<nb::bool_>(given)) {
    argument.literal = {.kind = Kind::Bool, .number = nb::cast<bool>(given) ? 1 : 0};
  } else if (nb::isinstance<nb::int_>(given)) {
    argument.literal = Argument::of(size_from(given));
  } else if (nb::isinstance<nb::float_>(given)) {
    argument.literal = Argument::of_real(nb::cast<double>(given));
  } else if (nb::isinstance<nb::str>(given)) {
    argument.literal = {.kind = Kind::Text, .text = nb::cast<std::string>(given)};
  } else if (nb::isinstance<nb::list>(given)) {
    argument.literal.kind = Kind::List;
    argument.items = list_from(given, argument_from);
  } else if (!given.is_none()) {
    const auto tagged = nb::borrow<nb::tuple>(given);
    const auto tag = nb::cast<std::string>(tagged[0]);
    if (tag == "value") argument.value = nb::cast<int>(tagged[1]);
    if (tag == "size") argument.literal = Argument::of(size_from(tagged[1]));
    if (tag == "host") {
      argument.literal = {.kind = Kind::HostObject,
                          .number = size_from(tagged[1]),
                          .text = nb::cast<std::string>(tagged[2])};
    }
  }
  return argument;
}

AtenNode node_from(nb::handle given) {
  const nb::object collective = given.attr("collective");
  const auto hazards = nb::cast<unsigned>(nb::int_(given.attr("hazard")));
  return {
      .origin = {nb::cast<std::string>(given.attr("name")),
                 nb::cast<std::string>(given.attr("source")),
                 nb::cast<std::string>(given.attr("module"))},
      .callee = nb::cast<int>(given.attr("callee")),
      .effect = static_cast<Call::Effect>(nb::cast<int>(given.attr("effect"))),
      .is_host_call = nb::cast<bool>(given.attr("is_host_call")),
      .arguments = list_from(given.attr("arguments"), argument_from),
      .keywords = nb::cast<std::vector<std::string>>(given.attr("keywords")),
      .results = nb::cast<std::vector<int>>(given.attr("results")),
      .mutations = nb::cast<std::vector<std::pair<int, int>>>(given.attr("mutations")),
      .builtin = builtin_named(nb::cast<std::string>(given.attr("builtin"))).value(),
      .bodies = nb::cast<std::vector<int>>(given.attr("bodies")),
      .after_values = nb::cast<std::vector<int>>(given.attr("after_values")),
      .after_nodes = nb::cast<std::vector<int>>(given.attr("after_nodes")),
      .checks_sizes = nb::cast<bool>(given.attr("checks_sizes")),

      .is_replayed = nb::cast<bool>(given.attr("is_replayed")),
      .needs_contiguous = nb::cast<bool>(given.attr("needs_contiguous")),
      .hazards = {(hazards & 1U) != 0, (hazards & 2U) != 0, (hazards & 4U) != 0},
      .written = nb::cast<decltype(AtenNode::written)>(given.attr("written")),
      .collective =
          collective.is_none() ? std::nullopt : std::optional(import_collective(collective)),
      .is_wait = nb::cast<bool>(given.attr("is_wait")),
      .may_share_call = !collective.is_none() && nb::cast<bool>(collective.attr("may_share_call"))};
}

AtenInput input_from(nb::handle given) {
  return {nb::cast<int>(given.attr("value")),
          {nb::cast<std::vector<int>>(given.attr("order")), nb::cast<int>(given.attr("padding"))},
          nb::cast<bool>(given.attr("is_donated")),
          nb::cast<bool>(given.attr("is_static")),
          nb::cast<bool>(given.attr("is_mutated"))};
}

}  // namespace

Collective import_collective(nb::handle collective) {
  return {collective_named(nb::cast<std::string>(collective.attr("kind"))).value(),
          nb::cast<int>(collective.attr("ranks")), nb::cast<std::string>(collective.attr("group"))};
}

AtenGraph import_graph(nb::handle graph) {
  return {.values = list_from(graph.attr("values"), value_from),
          .inputs = list_from(graph.attr("inputs"), input_from),
          .nodes = list_from(graph.attr("nodes"), node_from),
          .outputs = list_from(graph.attr("outputs"), argument_from),
          .visible_outputs = nb::cast<int>(graph.attr("visible_outputs")),
          .deterministic = nb::cast<bool>(graph.attr("deterministic")),
          .fills_empty = nb::cast<bool>(graph.attr("fills_empty")),
          .default_float = dtype_named(nb::cast<std::string>(graph.attr("default_float"))).value(),
          .saturates_e4m3 = nb::cast<bool>(graph.attr("saturates_e4m3")),
          .keeps_output_offsets = nb::cast<bool>(graph.attr("keeps_output_offsets")),
          .unguarded_symbols = nb::cast<std::vector<int64_t>>(graph.attr("unguarded_symbols")),
          .constants = nb::cast<std::vector<int>>(graph.attr("constants")),
          .bodies = list_from(graph.attr("bodies"), import_graph)};
}

JointGraph import_joint_graph(nb::handle joint) {
  const auto phase_from = [](nb::handle phase) {
    return static_cast<JointGraph::Phase>(nb::cast<int>(phase));
  };
  return {.graph = import_graph(joint.attr("graph")),
          .phases = list_from(joint.attr("phases"), phase_from),
          .tangents = nb::cast<std::vector<int>>(joint.attr("tangents")),
          .gradients = nb::cast<std::vector<int>>(joint.attr("gradients")),
          .must_save = nb::cast<std::vector<int>>(joint.attr("must_save")),
          .budget = nb::cast<double>(joint.attr("budget"))};
}

}  // namespace fw
