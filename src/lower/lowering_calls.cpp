// The part of Lowering that adds calls.

#include "lower/lowering.h"

namespace fw {

void Lowering::add_call(Call call) {
  for (const BufferId id : buffers_in(call.results)) writers_[id] = Writer::Call;
  for (const Expr symbol : symbols_bound_by(call.results)) push_unique(known_symbols_, symbol);
  add_node(std::move(call));
}

void Lowering::start_mutations(const AtenNode& node, Call& call) {
  for (const auto& [before, after] : node.mutations) {
    Tensor old = as_traced(before);
    const bool is_fresh = is_whole(old) && uninitialized_.contains(old.buffer);
    if (!is_fresh && (!is_whole(old) || is_cheap_to_copy(old)))
      old = copy(old, old.dtype, traced(before).layout);
    const Tensor next = tensors_[after] =
        is_fresh ? allocate(old.dtype, old.device, old) : next_version(old);
    call.updated.push_back(next.buffer);
    const AtenValue& base = traced(after);
    for_each_value(node.arguments, [&](int value) {
      const AtenValue& window = traced(value);
      if (window.storage != base.storage) return;
      const View view{window.layout, next.buffer, window.storage_offset - base.storage_offset};
      tensors_[value] = {view, next.dtype, next.device};
    });
  }
}

void Lowering::add_call(const AtenNode& node, CallKind kind, std::string reason) {
  Call call{.name = node.origin.op,
            .callee = node.callee,
            .kind = std::move(kind),
            .effect = node.effect,
            .reason = std::move(reason),
            .keywords = node.keywords,
            .hazards = node.hazards};
  if (node.effect == Call::Effect::Mutates || !node.mutations.empty()) pairs_.clear();
  start_mutations(node, call);
  for (const AtenArgument& argument : node.arguments) call.arguments.push_back(resolve(argument));
  for_each_leaf(call.arguments, [&](Argument& leaf) {
    if (!node.needs_contiguous || !leaf.is(Argument::Kind::Tensor)) return;
    const Buffer given = buffer(leaf.view.buffer);
    const Layout wanted = Layout::contiguous(leaf.view.sizes);
    if (!is_native(given.dtype) || leaf.view.addresses_like(wanted) ||
        contains(call.updated, leaf.view.buffer))
      return;
    leaf.view = copy({leaf.view, given.dtype, given.device}, given.dtype, wanted);
  });
  for (const int value : node.results) {
    call.results.push_back(value == kNone ? Argument()
                                          : receive(value, traced(value).layout, Writer::Call));
    if (value == kNone || traced(value).storage == kNone) continue;
    BufferId& aliases = program_.buffers.back().aliases;
    for (const int earlier : node.results) {
      if (earlier == value) break;
      if (earlier != kNone && traced(earlier).storage == traced(value).storage) {
        aliases = tensors_[earlier].buffer;
      }
    }
    for_each_value(node.arguments, [&](int argument) {
      if (traced(argument).storage == traced(value).storage) aliases = as_traced(argument).buffer;
    });
  }
  add_call(std::move(call));
}

Tensor Lowering::fresh_seed(DeviceId device, bool drawn_here) {
  const int fresh = count(program_.nodes);
  const int position = drawn_here ? fresh : seed_calls_.emplace(device, fresh).first->second;
  if (position == fresh) {
    add_call({.name = "draw_seeds",
              .callee = static_cast<int>(HostFunction::DrawSeeds),
              .kind = HostCall(),
              .effect = Call::Effect::Ordered,
              .arguments = {Argument::of(Expr(0)), Argument::of(Expr(device))},
              .results = {Argument::of(allocate(DType::I64, device, Layout::contiguous({0})))},
              .hazards = {.is_random = true}});
  }
  Call& call = std::get<Call>(program_.nodes[position].work);
  const BufferId seeds = call.results[0].view.buffer;
  const Expr taken = call.arguments[0].number;
  call.arguments[0].number = program_.buffers[seeds].layout.sizes[0] = taken + 1;
  call.results[0].view = program_.whole(seeds);
  return {View{{}, seeds, taken}, DType::I64, device};
}

Tensor Lowering::scalar_as_tensor(const Tensor& object) {
  Tensor number = allocate(DType::F64, kCpu, {});
  add_call({.name = "scalar_to_tensor",
            .callee = static_cast<int>(HostFunction::ScalarToTensor),
            .kind = HostCall(),
            .arguments = {Argument::of(object)},
            .results = {Argument::of(number)}});
  return number;
}

void Lowering::set_pairs(const AtenValue& traced, const Tensor& pairs) {
  if (pairs.is_dense())
    pairs_.insert_or_assign(traced.storage, std::pair(pairs, traced.storage_offset));
}

std::optional<Tensor> Lowering::pairs_like(const AtenValue& traced) const {
  const auto found = pairs_.find(traced.storage);
  if (found == pairs_.end()) return std::nullopt;
  const auto& [pairs, offset] = found->second;
  const Expr start = traced.storage_offset - offset;
  if (pairs.dtype != traced.dtype || !is_known(start) || !is_nonnegative(start) ||
      !is_nonnegative(pairs.numel() - start - traced.layout.reach()))
    return std::nullopt;
  return Tensor{View{traced.layout, pairs.buffer, pairs.offset + start}, pairs.dtype, pairs.device};
}

void Lowering::add_complex_view(int value, const Tensor& pairs) {
  const Argument result = receive(value, traced(value).layout, Writer::Call);
  program_.buffers.back().aliases = pairs.buffer;
  add_call({.name = "as_complex",
            .callee = static_cast<int>(HostFunction::AsComplex),
            .kind = HostCall(),
            .arguments = {Argument::of(pairs)},
            .results = {result}});
}

}  // namespace fw
