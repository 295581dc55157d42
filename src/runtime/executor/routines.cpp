#include "runtime/executor/routines.h"

#include <utility>

#include "runtime/executor/executor.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Kind = Routine::Kind;

std::span<const Executable::Instruction> instructions_of(const Executable& executable, int node) {
  const int first = executable.first_instructions[node];
  const int end = executable.first_instructions[node + count(executable.program.pack_at(node))];
  return std::span(executable.instructions).subspan(first, end - first);
}

const Executable::RunCall& call_at(const Executable& executable, int node) {
  return std::get<Executable::RunCall>(instructions_of(executable, node)[0]);
}

Routine launch_at(const Executable& executable, int node) {
  const Program& program = executable.program;
  Routine routine{Kind::Launch, node};
  for (const Node& member : program.pack_at(node)) {
    extend(routine.takes, program.reads(member));
    extend(routine.gives, member.writes());
    if (member.call() != nullptr) routine.name = member.call()->name;
  }
  std::vector<BufferId> freed;
  for (const auto& instruction : instructions_of(executable, node)) {
    if (const auto* step = std::get_if<Executable::Reuse>(&instruction))
      routine.takes.push_back(step->old);
    if (const auto* step = std::get_if<Executable::Claim>(&instruction))
      routine.takes.push_back(step->old);
    if (const auto* step = std::get_if<Executable::Free>(&instruction))
      freed.push_back(step->buffer);
    if (const auto* step = std::get_if<Executable::RunKernel>(&instruction))
      routine.name = executable.kernels[step->kernel]->name();
    if (const auto* step = std::get_if<Executable::RunUserKernel>(&instruction))
      routine.name = step->launch->kernel().name;
  }
  sort_unique(routine.takes);
  std::erase_if(routine.takes, [&](BufferId id) { return contains(routine.gives, id); });
  std::erase_if(routine.gives, [&](BufferId id) { return contains(freed, id); });
  return routine;
}

// Gives the end of the instructions before the first node, which allocate the empty buffers.
int start_of(const Executable& executable) { return executable.first_instructions[0]; }

void take_buffers(const Executable& executable, const Routine& routine, Frame& frame,
                  std::vector<Ref> given) {
  ensure(given.size() == routine.takes.size(), "a routine was given other buffers than it takes");
  std::vector<Executable::Receive> steps;
  steps.reserve(routine.takes.size());
  for (const BufferId id : routine.takes) {
    steps.push_back(
        {Argument::of(executable.program.whole(id)),
         {},
         executable.is_addressed[id] || executable.program.buffers[id].part_of != kNone});
  }
  frame.run_steps(0, start_of(executable));
  frame.take(steps, std::move(given), "the graph");
}

}  // namespace

std::vector<Routine> routines_of(const Executable& executable) {
  const Program& program = executable.program;
  std::vector<Routine> routines = {{Kind::Inputs, kNone, "inputs", {}, buffers_in(program.inputs)}};
  for (int node = 0; node < count(program.nodes); node += count(program.pack_at(node))) {
    const Call* call = program.nodes[node].call();
    if (call == nullptr || call->builtin() != Builtin::Cond || !call->updated.empty()) {
      routines.push_back(launch_at(executable, node));
      continue;
    }
    routines.push_back({Kind::Arguments,
                        node,
                        "branch_inputs",
                        buffers_in(call->arguments),
                        {},
                        std::get<ControlFlow>(call->kind).bodies});
    routines.push_back({Kind::Results, node, "branch_results", {}, buffers_in(call->results)});
  }
  routines.push_back({Kind::Outputs, kNone, "outputs", buffers_in(program.outputs)});
  const std::vector<BufferId> empties = program.unwritten_empties();
  for (Routine& routine : routines)
    std::erase_if(routine.takes, [&](BufferId id) { return contains(empties, id); });
  return routines;
}

std::vector<Ref> run_routine(const Executable& executable, const Routine& routine, Host& host,
                             std::vector<int64_t>& symbols, std::vector<Ref> given) {
  const Program& program = executable.program;
  const auto frame = routine.kind == Kind::Inputs
                         ? start_frame(executable, host, std::exchange(given, {}))
                         : empty_frame(executable, host);
  if (routine.kind != Kind::Inputs) {
    ensure(symbols.size() == frame->symbols.size(),
           "a routine was given the sizes of another graph");
    frame->symbols = symbols;
  }
  std::vector<Ref> results;
  if (routine.kind == Kind::Results) {
    frame->take(call_at(executable, routine.node).results, std::move(given), "a branch");
  } else if (routine.kind != Kind::Inputs) {
    take_buffers(executable, routine, *frame, std::move(given));
  }
  if (routine.kind == Kind::Launch) {
    const int first = executable.first_instructions[routine.node];
    frame->run_steps(first, first + count(instructions_of(executable, routine.node)));
  }
  if (routine.kind == Kind::Arguments)
    results = frame->objects_for(program.nodes[routine.node].call()->arguments);
  if (routine.kind == Kind::Outputs) results = frame->outputs();
  for (const BufferId id : routine.gives) results.push_back(std::move(frame->slots[id].tensor));
  symbols = frame->symbols;
  return results;
}

}  // namespace fw
