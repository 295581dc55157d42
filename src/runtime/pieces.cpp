#include "runtime/pieces.h"

#include <utility>

#include "runtime/executor.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Kind = Piece::Kind;

std::span<const Executable::Instruction> instructions_of(const Executable& executable, int node) {
  const int first = executable.first_instructions[node];
  const int end = executable.first_instructions[node + count(executable.program.pack_at(node))];
  return std::span(executable.instructions).subspan(first, end - first);
}

const Executable::RunCall& call_at(const Executable& executable, int node) {
  return std::get<Executable::RunCall>(instructions_of(executable, node)[0]);
}

Piece launch_at(const Executable& executable, int node) {
  const Program& program = executable.program;
  Piece piece{Kind::Launch, node};
  for (const Node& member : program.pack_at(node)) {
    extend(piece.takes, program.reads(member));
    extend(piece.gives, member.writes());
    if (member.call() != nullptr) piece.name = member.call()->name;
  }
  std::vector<BufferId> freed;
  for (const auto& instruction : instructions_of(executable, node)) {
    if (const auto* step = std::get_if<Executable::Reuse>(&instruction))
      piece.takes.push_back(step->old);
    if (const auto* step = std::get_if<Executable::Claim>(&instruction))
      piece.takes.push_back(step->old);
    if (const auto* step = std::get_if<Executable::Free>(&instruction))
      freed.push_back(step->buffer);
    if (const auto* step = std::get_if<Executable::RunKernel>(&instruction))
      piece.name = executable.kernels[step->kernel]->name();
    if (const auto* step = std::get_if<Executable::RunUserKernel>(&instruction))
      piece.name = step->launch->kernel().name;
  }
  sort_unique(piece.takes);
  std::erase_if(piece.takes, [&](BufferId id) { return contains(piece.gives, id); });
  std::erase_if(piece.gives, [&](BufferId id) { return contains(freed, id); });
  return piece;
}

// How far the program is before its first node: it has allocated the buffers with no elements.
int start_of(const Executable& executable) { return executable.first_instructions[0]; }

void take_buffers(const Executable& executable, const Piece& piece, Frame& frame,
                  std::vector<Ref> given) {
  ensure(given.size() == piece.takes.size(), "a piece was given other buffers than it takes");
  std::vector<Executable::Receive> steps;
  steps.reserve(piece.takes.size());
  for (const BufferId id : piece.takes) {
    steps.push_back(
        {Argument::of(executable.program.whole(id)),
         {},
         executable.is_addressed[id] || executable.program.buffers[id].part_of != kNone});
  }
  frame.run_steps(0, start_of(executable));
  frame.take(steps, std::move(given), "the graph");
}

}  // namespace

std::vector<Piece> pieces_of(const Executable& executable) {
  const Program& program = executable.program;
  std::vector<Piece> pieces = {{Kind::Inputs, kNone, "inputs", {}, buffers_in(program.inputs)}};
  for (int node = 0; node < count(program.nodes); node += count(program.pack_at(node))) {
    const Call* call = program.nodes[node].call();
    if (call == nullptr || call->builtin != Call::Builtin::Cond || !call->updated.empty()) {
      pieces.push_back(launch_at(executable, node));
      continue;
    }
    pieces.push_back(
        {Kind::Arguments, node, "branch_inputs", buffers_in(call->arguments), {}, call->bodies});
    pieces.push_back({Kind::Results, node, "branch_results", {}, buffers_in(call->results)});
  }
  pieces.push_back({Kind::Outputs, kNone, "outputs", buffers_in(program.outputs)});
  const std::vector<BufferId> empties = program.unwritten_empties();
  for (Piece& piece : pieces)
    std::erase_if(piece.takes, [&](BufferId id) { return contains(empties, id); });
  return pieces;
}

std::vector<Ref> run_piece(const Executable& executable, const Piece& piece, Host& host,
                           std::vector<int64_t>& symbols, std::vector<Ref> given) {
  const Program& program = executable.program;
  const auto frame = piece.kind == Kind::Inputs
                         ? start_frame(executable, host, std::exchange(given, {}))
                         : empty_frame(executable, host);
  if (piece.kind != Kind::Inputs) {
    ensure(symbols.size() == frame->symbols.size(), "a piece was given the sizes of another graph");
    frame->symbols = symbols;
  }
  std::vector<Ref> results;
  if (piece.kind == Kind::Results) {
    frame->take(call_at(executable, piece.node).results, std::move(given), "a branch");
  } else if (piece.kind != Kind::Inputs) {
    take_buffers(executable, piece, *frame, std::move(given));
  }
  if (piece.kind == Kind::Launch) {
    const int first = executable.first_instructions[piece.node];
    frame->run_steps(first, first + count(instructions_of(executable, piece.node)));
  }
  if (piece.kind == Kind::Arguments)
    results = frame->objects_for(program.nodes[piece.node].call()->arguments);
  if (piece.kind == Kind::Outputs) results = frame->outputs();
  for (const BufferId id : piece.gives) results.push_back(std::move(frame->slots[id].tensor));
  symbols = frame->symbols;
  return results;
}

}  // namespace fw
