#include "lower/helpers/scalar_graph.h"

#include <algorithm>
#include <set>

#include "ir/rewrite.h"
#include "lower/lower.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr const char* kIsNotScalar =
    "a function of its scores does more than compute with single elements";

void widen_scalars(AtenGraph& graph, int scalars) {
  std::set<int> kept;
  for (const AtenValue& value : graph.values) {
    if (value.layout.rank() > 0) kept.insert(value.storage);
  }
  for (const AtenInput& input : std::span(graph.inputs).subspan(scalars)) {
    if (input.value != kNone) kept.insert(graph.values[input.value].storage);
  }
  for (AtenValue& value : graph.values) {
    if (is_half(value.dtype) && !kept.contains(value.storage)) value.dtype = DType::F32;
  }
}

}  // namespace

class ScalarGraph::Inliner {
 public:
  Inliner(const ScalarGraph& graph, const std::vector<Value>& scalars)
      : graph_(graph), body_(*scalars[0].body) {
    for (int input = 0; input < count(scalars); ++input) {
      const BufferId id = graph.program_.inputs[input].view.buffer;
      scalars_[id] = scalars[input].to(graph.program_.buffers[id].dtype).id;
    }
  }

  // `load` is in terms of the caller's body, but for its buffer.
  ValueId value_of(Op load) {
    if (const auto scalar = scalars_.find(load.buffer); scalar != scalars_.end())
      return scalar->second;
    if (const auto given = graph_.captured_.find(load.buffer); given != graph_.captured_.end()) {
      load.buffer = given->second.buffer;
      load.index += given->second.offset;
      return body_.builder().add(load);
    }
    const auto known = std::ranges::find(computed_, load, &std::pair<Op, ValueId>::first);
    if (known != computed_.end()) return known->second;
    const ValueId value = compute(load);
    computed_.emplace_back(load, value);
    return value;
  }

 private:
  ValueId compute(const Op& load) {
    const auto writer = graph_.writers_.find(load.buffer);
    const Buffer& buffer = graph_.program_.buffers[load.buffer];
    decline_unless(writer != graph_.writers_.end() && load.mask == kNone && buffer.updates == kNone,
                   kIsNotScalar);
    const Loop& loop = writer->second;
    const Op& store = *std::ranges::find_if(
        loop.ops, [&](const Op& op) { return op.is(OpKind::Store) && op.buffer == load.buffer; });
    const auto point =
        point_accessing(loop, store.index, store.axes, load.index,
                        substitute(buffer.layout.numel(), graph_.to_callers_sizes()));
    if (!point || store.mask != kNone || std::ranges::any_of(loop.ops, &Op::combines_axes))
      throw Declined(kIsNotScalar);
    return copy_values(body_.builder(), loop, *point, {store.args[0]}, [&](ValueId, Op& op) {
      return op.is(OpKind::Load) ? std::optional(value_of(op)) : std::nullopt;
    })[0];
  }

  const ScalarGraph& graph_;
  Body& body_;
  std::map<BufferId, ValueId> scalars_;
  std::vector<std::pair<Op, ValueId>> computed_;
};

ScalarGraph::ScalarGraph(const Site& site, AtenGraph graph,
                         const std::vector<AtenArgument>& captured,
                         const std::vector<int>& results) {
  const int scalars = count(graph.inputs) - count(captured);
  const auto has_effect = [](const AtenNode& node) {
    return node.hazards.is_random || !node.mutations.empty();
  };
  decline_unless(scalars > 0 && graph.constants.empty() && graph.bodies.empty() &&
                     !contains(results, kNone) && std::ranges::none_of(graph.nodes, has_effect),
                 kIsNotScalar);
  widen_scalars(graph, scalars);
  graph.outputs.clear();
  for (const int value : results) graph.outputs.push_back({{}, value, {}});
  graph.visible_outputs = 0;
  program_ = lower_to_loops(graph, {}).program;
  for (int i = 0; i < count(captured); ++i) {
    const Argument& own = program_.inputs[scalars + i];
    const Argument given = site.lowering().resolve(captured[i]);
    if (own.is(Argument::Kind::Size) && given.is(Argument::Kind::Size))
      bind(own.number, given.number);
    if (!own.is(Argument::Kind::Tensor)) continue;
    decline_unless(given.is(Argument::Kind::Tensor) && given.view.rank() == own.view.rank(),
                   kIsNotScalar);
    const Tensor tensor = captured_[own.view.buffer] = site.lowering().as_traced(captured[i].value);
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      bind(own.view.sizes[dim], tensor.sizes[dim]);
      if (tensor.sizes[dim] != 1) bind(own.view.strides[dim], tensor.strides[dim]);
    }
  }
  for (const Node& node : program_.nodes) {
    if (node.loop() == nullptr) continue;
    for (const BufferId id : node.writes())
      writers_[id] = with_sizes(*node.loop(), to_callers_sizes());
  }
}

void ScalarGraph::bind(Expr own, Expr given) {
  decline_unless(own->hint == given->hint && (own->has_symbol || own == given),
                 "a captured tensor is not laid out as it was traced");
  if (own.is(Expr::Kind::Symbol)) symbols_.emplace_back(own, given);
}

Replace ScalarGraph::to_callers_sizes() const {
  return [this](Expr variable) -> std::optional<Expr> {
    if (!variable.is(Expr::Kind::Symbol)) return std::nullopt;
    const auto found = std::ranges::find(symbols_, variable, &std::pair<Expr, Expr>::first);
    decline_unless(found != symbols_.end(), "a function of its scores has a size of its own");
    return found->second;
  };
}

std::vector<Value> ScalarGraph::operator()(const std::vector<Value>& scalars) const {
  Inliner inliner(*this, scalars);
  std::vector<Value> results;
  for (const Argument& output : program_.outputs) {
    decline_unless(output.is(Argument::Kind::Tensor) && output.view.numel() == 1, kIsNotScalar);
    results.push_back(scalars[0].body->wrap(
        inliner.value_of({.kind = OpKind::Load,
                          .dtype = program_.buffers[output.view.buffer].dtype,
                          .buffer = output.view.buffer,
                          .index = substitute(output.view.offset, to_callers_sizes())})));
  }
  return results;
}

}  // namespace fw
