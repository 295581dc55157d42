#include "lower/lowering.h"

#include <numeric>

#include "ir/canonical.h"
#include "ir/printer.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
Lowering::Lowering(const AtenGraph& graph, const LoweringSettings& settings,
                   std::set<int> materialized)
    : graph_(graph),
      settings_(settings),
      makers_(graph.values.size(), kNone),
      tensors_(graph.values.size()),
      chain_starts_(graph.values.size()),
      chain_lengths_(graph.values.size()),
      materialized_(std::move(materialized)) {
  facts_.views.resize(graph.values.size());
  facts_.bounds.resize(graph.values.size());
  for_each_value(graph.outputs, [&](int value) { materialized_.insert(traced(value).storage); });
  program_.constants = graph.constants;
  std::set<int> read_beyond;
  std::iota(chain_starts_.begin(), chain_starts_.end(), 0);
  for (const AtenNode& node : graph.nodes) {
    const std::string& op = node.origin.op;
    if (op.starts_with("aten.slice_scatter.") || op.starts_with("aten.select_scatter."))
      ++chain_lengths_[chain_starts_.at(traced(node.results[0]).storage) =
                           chain_starts_.at(traced(node.arguments[0].value).storage)];
    if (op.find("as_strided") != std::string::npos)
      for_each_value(node.arguments, [&](int value) { read_beyond.insert(traced(value).storage); });
    if (!op.starts_with("aten.as_strided.")) continue;
    restrided_.emplace(traced(node.results.at(0)).storage, node.results[0]);
  }
  for (const AtenInput& input : graph.inputs) {
    if (input.value == kNone) {
      program_.inputs.emplace_back();
      continue;
    }
    const AtenValue& value = traced(input.value);
    const auto& [order, padding] = input.arrangement;
    const Layout layout =
        order.empty() ? value.layout : Layout::dense(value.layout.sizes, order, padding);
    program_.inputs.push_back(receive(input.value, layout, Writer::Caller));
    facts_.views[input.value] = tensors_[input.value];
    if (input.is_donated && is_native(value.dtype)) program_.buffers.back().is_donated = true;
    if (is_native(value.dtype))
      program_.buffers.back().keeps_address =
          input.is_static || read_beyond.contains(value.storage);
  }
  known_symbols_ = symbols_bound_by(program_.inputs);
  const std::vector visible(graph.outputs.begin(), graph.outputs.begin() + graph.visible_outputs);
  for_each_value(visible, [&](int value) { returned_.insert(traced(value).storage); });
}

Argument Lowering::receive(int value, Layout layout, Writer writer) {
  if (const auto& size = traced(value).size) return Argument::of(*size);
  tensors_[value] = allocate(traced(value).dtype, traced(value).device, std::move(layout));
  writers_.back() = writer;
  return Argument::of(tensors_[value]);
}

bool Lowering::has_another(const AtenNode& node) const {
  return std::ranges::any_of(graph_.nodes, [&](const AtenNode& other) {
    return &other != &node && other.origin.op == node.origin.op;
  });
}

bool Lowering::is_relaid(int value) const {
  return !tensors_[value].addresses_like(traced(value).layout);
}

bool Lowering::is_whole(const Tensor& tensor) const {
  return tensor.offset == 0 && tensor.addresses_like(buffer(tensor.buffer).layout);
}

bool Lowering::spans_buffer(const Tensor& tensor) const {
  const Layout& whole = buffer(tensor.buffer).layout;
  return tensor.offset == 0 && tensor.is_dense() && whole.is_dense() &&
         whole.numel() == tensor.numel();
}

bool Lowering::is_known(Expr size) const {
  std::vector<Expr> symbols;
  collect_symbols(size, symbols);
  return std::ranges::all_of(symbols, [&](Expr s) { return contains(known_symbols_, s); });
}

bool Lowering::has_known_sizes(const AtenValue& value) const {
  const auto known = [&](Expr size) { return is_known(size); };
  return std::ranges::all_of(value.layout.sizes, known) &&
         std::ranges::all_of(value.layout.strides, known);
}

void Lowering::check_sizes(HostFunction check, Expr first, Expr second) {
  add_call({.name = "check_sizes",
            .callee = static_cast<int>(check),
            .kind = HostCall(),
            .effect = Call::Effect::Ordered,
            .arguments = {Argument::of(first), Argument::of(second)}});
  ordering_.last_checks_sizes();
}

void Lowering::define_symbol(Expr symbol, Expr size) {
  add_call({.name = "define",
            .kind = HostCall{Builtin::Identity},
            .arguments = {Argument::of(size)},
            .results = {Argument::of(symbol)}});
}

Expr Lowering::storage_offset(int value) const {
  const auto found = storage_offsets_.find(value);
  return found == storage_offsets_.end() ? traced(value).storage_offset : found->second;
}

bool Lowering::is_read_beyond(int value) const {
  const AtenValue& result = traced(value);
  const auto [first, last] = restrided_.equal_range(result.storage);
  return std::any_of(first, last, [&](const auto& entry) {
    const AtenValue& window = traced(entry.second);
    const Expr start = window.storage_offset - storage_offset(value);
    return !result.layout.is_dense() || !is_nonnegative(start) ||
           !is_nonnegative(result.layout.numel() - start - window.layout.reach());
  });
}

Tensor Lowering::as_traced(int value) {
  const Layout& layout = traced(value).layout;
  if (!is_relaid(value)) {
    Tensor same = tensors_[value];
    same.strides = layout.strides;
    return same;
  }
  if (!traced_copies_.contains(value)) {
    traced_copies_[value] = copy(tensors_[value], traced(value).dtype, layout);
  }
  return traced_copies_[value];
}

Argument Lowering::resolve(const AtenArgument& argument) {
  if (argument.value != kNone) {
    const auto& size = traced(argument.value).size;
    return size ? Argument::of(*size) : Argument::of(as_traced(argument.value));
  }
  Argument resolved = argument.literal;
  for (const AtenArgument& item : argument.items) resolved.items.push_back(resolve(item));
  return resolved;
}

void Lowering::begin(const AtenNode& node) {
  Origin& origin = program_.origins.emplace_back(node.origin);
  for_each_value(node.arguments, [&](int value) {
    if (makers_[value] != kNone) push_unique(origin.needs, makers_[value]);
  });
  if (!node.results.empty() && node.results[0] != kNone && is_native(traced(node.results[0]).dtype))
    origin.result = type_text(traced(node.results[0]).dtype, traced(node.results[0]).layout);
  facts_.temporaries.emplace_back();
  first_new_buffer_ = count(program_.buffers);
  std::vector<BufferId> after;
  after.reserve(node.after_values.size());
  for (const int value : node.after_values) after.push_back(tensors_[value].buffer);
  ordering_.begin(node, after);
}

void Lowering::end(const AtenNode& node) {
  for (const int value : node.results) {
    if (value == kNone) continue;
    if (tensors_[value].buffer < first_new_buffer_) ordering_.pass_on_to(value);
    facts_.views[value] = tensors_[value];
    makers_[value] = count(program_.origins) - 1;
  }
  if (node.checks_sizes) ordering_.last_checks_sizes();
}

void Lowering::credit_last_operators(int how_many) {
  std::vector<int>& origins = program_.nodes.back().origins;
  origins.resize(how_many);
  std::iota(origins.begin(), origins.end(), count(program_.origins) - how_many);
}

void Lowering::add_node(std::variant<Loop, Call> work) {
  program_.nodes.push_back({std::move(work), {count(program_.origins) - 1}});
  ordering_.add_last();
}

Tensor Lowering::allocate(DType dtype, DeviceId device, Layout layout) {
  const BufferId id = program_.add({.dtype = dtype, .device = device, .layout = std::move(layout)});
  writers_.push_back(Writer::Loop);
  return {program_.whole(id), dtype, device};
}

Tensor Lowering::allocate_temporary(DType dtype, DeviceId device, std::vector<Expr> sizes) {
  Tensor fresh = allocate(dtype, device, Layout::contiguous(std::move(sizes)));
  facts_.temporaries.back().push_back(fresh.buffer);
  return fresh;
}

Tensor Lowering::temporary_of(int value, int ordinal) const {
  const int maker = makers_[value];
  ensure(maker != kNone && ordinal < count(facts_.temporaries[maker]),
         "an operator lacks a temporary that it had in the joint graph");
  const BufferId id = facts_.temporaries[maker][ordinal];
  return {program_.whole(id), buffer(id).dtype, buffer(id).device};
}

void Lowering::replace_temporary(int value, int ordinal, const Tensor& given) {
  const Tensor own = temporary_of(value, ordinal);
  ensure(is_whole(given) && given.addresses_like(own) && given.dtype == own.dtype,
         "a saved temporary differs from the one that it replaces");
  for (auto node = program_.nodes.rbegin(); node->origins[0] >= makers_[value]; ++node) {
    if (auto* loop = std::get_if<Loop>(&node->work)) {
      for (Op& op : loop->ops) {
        if (op.is(OpKind::Load) && op.buffer == own.buffer) op.buffer = given.buffer;
      }
    }
    if (node + 1 == program_.nodes.rend()) break;
  }
}

Tensor Lowering::part_of(const Tensor& whole) {
  Tensor part = allocate(whole.dtype, whole.device, whole);
  program_.buffers[part.buffer].part_of = whole.buffer;
  return part;
}

void Lowering::join(const std::vector<Tensor>& parts, const Tensor& whole) {
  std::vector<Argument> items;
  items.reserve(parts.size());
  for (const Tensor& part : parts) items.push_back(Argument::of(part));
  add_call(Call::join(std::move(items), whole));
}

bool Lowering::add_loop(DeviceId device, const std::vector<Expr>& sizes, const Fill& fill) {
  Body body(device, sizes, graph_.saturates_e4m3);
  fill(body, body.builder().loop().axes());
  Loop loop = canonical(std::move(body.builder()).finish());
  if (loop.ops.empty()) return false;
  add_node(std::move(loop));
  return true;
}

Tensor Lowering::copy(const Tensor& source, DType dtype, Layout layout) {
  Tensor target = allocate(dtype, source.device, std::move(layout));
  copy_into(target, source);
  return target;
}

void Lowering::copy_into(const Tensor& target, const Tensor& source) {
  std::vector<Expr> distinct = target.sizes;
  for (int dim = 0; dim < target.rank(); ++dim) {
    if (target.strides[dim] == 0) distinct[dim] = min(distinct[dim], 1);
  }
  add_loop(source.device, distinct,
           [&](Body& body, const Position& at) { body.store(target, at, body.load(source, at)); });
}

// Some operators keep their argument's storage offset, and our buffers have none. But AOTAutograd
// rebuilds a view of a mutated input from the offset of the output that stands for it.
View Lowering::at_eagers_offset(int value, View view) {
  const Buffer whole = buffer(view.buffer);
  const Expr missing = storage_offset(value) - view.offset;
  if (missing == 0 || writers_[view.buffer] == Writer::Caller || whole.aliases != kNone ||
      !is_native(whole.dtype) || !is_known(missing) || !is_nonnegative(missing) ||
      view.numel() == 0)
    return view;
  if (!offset_copies_.contains(view.buffer)) {
    Tensor padded = allocate(whole.dtype, whole.device,
                             Layout::contiguous({missing + max(whole.layout.reach(), 0)}));
    offset_copies_[view.buffer] = padded.buffer;
    static_cast<View&>(padded) = {whole.layout, padded.buffer, missing};
    copy_into(padded, {program_.whole(view.buffer), whole.dtype, whole.device});
  }
  view.buffer = offset_copies_[view.buffer];
  view.offset += missing;
  return view;
}

Argument Lowering::output(const AtenArgument& argument, bool visible) {
  const int value = argument.value;
  const bool may_stay = !visible && value != kNone && !traced(value).size && is_relaid(value) &&
                        !traced_copies_.contains(value) && tensors_[value].is_dense();
  std::vector<Argument> resolved = {may_stay ? Argument::of(tensors_[value]) : resolve(argument)};
  for_each_leaf(resolved, [&](Argument& leaf) {
    const auto commit = std::ranges::find(program_.commits, leaf.view.buffer, &Commit::value);
    if (visible && commit != program_.commits.end()) leaf.view.buffer = commit->input;
  });
  if (visible && graph_.keeps_output_offsets && value != kNone &&
      resolved[0].is(Argument::Kind::Tensor))
    resolved[0].view = at_eagers_offset(value, resolved[0].view);
  return resolved[0];
}

Lowered Lowering::finish() && {
  AtenNode outputs;
  outputs.origin = {"output", ""};
  begin(outputs);
  for (int i = 0; i < count(graph_.outputs); ++i) {
    program_.outputs.push_back(output(graph_.outputs[i], i < graph_.visible_outputs));
  }
  facts_.program = std::move(program_);
  return std::move(facts_);
}

}  // namespace fw
