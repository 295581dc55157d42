#include "runtime/executor/control_flow.h"

#include "runtime/executor/executor.h"
#include "support/error.h"

namespace fw {
namespace {

using Refs = std::vector<Ref>;

Refs with_shared(Host& host, Refs front, const Refs& more) {
  for (const Ref& item : more) front.push_back(host.share(item.get()));
  return front;
}

// Collects one value from each step, for each of several outputs.
class Stacks {
 public:
  void add(std::span<Ref> values) {
    columns_.resize(values.size());
    for (size_t i = 0; i < values.size(); ++i) columns_[i].push_back(std::move(values[i]));
  }

  Refs finish_after(Refs front, Host& host) {
    for (Refs& column : columns_) front.push_back(host.stack(column));
    return front;
  }

 private:
  std::vector<Refs> columns_;
};

Refs run_while(const Executable& condition, const Executable& body, Host& host, Refs carried,
               const Refs& constant, bool is_stacked) {
  const auto goes_on = [&] {
    host.check_for_interrupt();
    const Refs answer =
        execute(condition, host, with_shared(host, with_shared(host, {}, carried), constant));
    return host.to_integer(answer.at(0).get()) != 0;
  };
  Stacks steps;
  if (!goes_on()) {
    for (Ref& value : carried) value = host.clone(value.get());
    if (!is_stacked) return carried;
    steps.add(carried);
    return steps.finish_after({}, host);
  }
  do {
    carried = execute(body, host, with_shared(host, std::move(carried), constant));
    Refs kept = is_stacked ? with_shared(host, {}, carried) : Refs();
    steps.add(kept);
  } while (goes_on());
  return is_stacked ? steps.finish_after({}, host) : std::move(carried);
}

Refs run_scan(const Executable& body, Host& host, Refs carried, const Refs& sliced,
              const Refs& constant) {
  const auto carries = std::ssize(carried);
  const int64_t length = host.length(sliced.at(0).get());
  Stacks steps;
  for (int64_t step = 0; step < length; ++step) {
    host.check_for_interrupt();
    for (const Ref& whole : sliced) carried.push_back(host.select(whole.get(), step));
    carried = execute(body, host, with_shared(host, std::move(carried), constant));
    steps.add(std::span(carried).subspan(carries));
    carried.erase(carried.begin() + carries, carried.end());
  }
  return steps.finish_after(std::move(carried), host);
}

}  // namespace

Refs run_control_flow(const Call& call, std::span<const Executable> bodies, Host& host,
                      std::vector<Refs> arguments) {
  using enum Builtin;
  const auto body = [&](int which) -> const Executable& {
    return bodies[std::get<ControlFlow>(call.kind).bodies.at(which)];
  };
  Refs first = std::move(arguments.at(0));
  switch (call.builtin()) {
    case Invoke: return execute(body(0), host, std::move(first));
    case Cond: {
      const bool holds = host.to_integer(first.at(0).get()) != 0;
      return execute(body(holds ? 0 : 1), host, std::move(arguments.at(1)));
    }
    case While:
    case StackedWhile:
      return run_while(body(0), body(1), host, std::move(first), arguments.at(1),
                       call.builtin() == StackedWhile);
    case Scan: return run_scan(body(0), host, std::move(first), arguments.at(1), arguments.at(2));
    default: bug(call.name, " is no control flow");
  }
}

}  // namespace fw
