#include "lower/collectives.h"

#include <utility>

namespace fw {
namespace {

bool works_in_place(const Collective& collective) {
  return collective.kind == Collective::Kind::AllReduce ||
         collective.kind == Collective::Kind::Broadcast;
}

Call waiting_call(std::vector<Argument> awaited, std::vector<Argument> held) {
  return {.name = "wait",
          .callee = static_cast<int>(HostFunction::Wait),
          .kind = Wait(),
          .effect = Call::Effect::Ordered,
          .arguments = {Argument::list(std::move(awaited)), Argument::list(std::move(held))}};
}

}  // namespace

void CollectiveLowering::finish_for(const AtenNode& node) {
  const auto finish_value = [&](int value) {
    if (const auto found = flight_of_.find(value); found != flight_of_.end())
      finish(flights_[found->second]);
  };
  for_each_value(node.arguments, finish_value);
  for (const auto& [before, after] : node.mutations) finish_value(before);
}

void CollectiveLowering::finish_all() {
  for (Flight& flight : flights_) finish(flight);
}

void CollectiveLowering::finish(Flight& flight) {
  if (flight.results.empty()) return;
  std::vector<Argument> awaited;
  for (const int value : std::exchange(flight.results, {})) {
    lowering_.define(value, lowering_.next_version(lowering_.tensor(value)));
    awaited.push_back(Argument::of(lowering_.tensor(value)));
  }
  const bool holds_inputs = !works_in_place(std::get<Collective>(flight.start.kind));
  Call call = waiting_call(
      awaited, holds_inputs ? flight.start.arguments[0].items : std::vector<Argument>());
  call.updated = buffers_in(awaited);
  lowering_.add_call(std::move(call));
}

Tensor CollectiveLowering::as_sent(int value) {
  Tensor tensor = lowering_.tensor(value);
  const Layout wanted = Layout::contiguous(tensor.sizes);
  if (!tensor.addresses_like(wanted)) return lowering_.copy(tensor, tensor.dtype, wanted);
  tensor.strides = wanted.strides;
  return tensor;
}

Tensor CollectiveLowering::to_overwrite(int value) {
  const Tensor tensor = lowering_.tensor(value);
  const Layout wanted = Layout::contiguous(tensor.sizes);
  const bool is_usable = lowering_.can_be_updated(tensor) && tensor.addresses_like(wanted);
  return lowering_.next_version(is_usable ? as_sent(value)
                                          : lowering_.copy(tensor, tensor.dtype, wanted));
}

void CollectiveLowering::start(const AtenNode& node) {
  if (!std::exchange(is_last_open_, node.shares_next_call)) {
    Call call{.name = node.origin.op,
              .callee = node.callee,
              .kind = node.collective.value(),
              .effect = Call::Effect::Ordered,
              .arguments = {Argument::list({})}};
    for (const AtenArgument& argument : std::span(node.arguments).subspan(1))
      call.arguments.push_back(lowering_.resolve(argument));
    flights_.push_back({std::move(call), {}});
  }
  Flight& flight = flights_.back();
  Call& call = flight.start;
  for (int i = 0; i < count(node.results); ++i) {
    const int input = node.arguments[0].items[i].value;
    const int result = node.results[i];
    if (works_in_place(std::get<Collective>(call.kind))) {
      lowering_.define(result, to_overwrite(input));
      call.arguments[0].items.push_back(Argument::of(lowering_.tensor(result)));
      call.updated.push_back(lowering_.tensor(result).buffer);
    } else {
      call.arguments[0].items.push_back(Argument::of(as_sent(input)));
      const AtenValue& traced = lowering_.traced(result);
      lowering_.define(result, lowering_.allocate(traced.dtype, traced.device,
                                                  Layout::contiguous(traced.layout.sizes)));
      call.results.push_back(Argument::of(lowering_.tensor(result)));
    }
    flight.results.push_back(result);
    flight_of_[result] = count(flights_) - 1;
  }
  ++flight.operators;
  if (is_last_open_) return;
  lowering_.add_call(call);
  lowering_.credit_last_operators(flight.operators);
}

// Our own collectives have been waited for by now, and a loop's result is never in flight.
void CollectiveLowering::wait(const AtenNode& node) {
  std::vector<Argument> awaited;
  for (const AtenArgument& given : node.arguments[0].items) {
    const Tensor tensor = lowering_.tensor(given.value);
    if (lowering_.is_from_call(tensor) || lowering_.is_input(tensor))
      awaited.push_back(Argument::of(tensor));
  }
  if (!awaited.empty()) {
    // We cannot see what such a collective reads, so no work moves past its wait.
    Call call = waiting_call(std::move(awaited), {});
    call.effect = Call::Effect::Mutates;
    lowering_.add_call(std::move(call));
  }
  for (int i = 0; i < count(node.results); ++i) {
    const Tensor tensor = lowering_.tensor(node.arguments[0].items[i].value);
    const Layout& traced = lowering_.traced(node.results[i]).layout;
    lowering_.define(node.results[i], tensor.is_dense() || tensor.addresses_like(traced)
                                          ? tensor
                                          : lowering_.copy(tensor, tensor.dtype, traced));
  }
}

}  // namespace fw
