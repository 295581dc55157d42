#include "runtime/checks/reproducer.h"

#include "ir/canonical.h"
#include "ir/printer.h"
#include "ir/rewrite.h"
#include "runtime/executor/executor.h"
#include "runtime/executor/requests.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {
namespace {

class Reducer {
 public:
  Reducer(const Executable& executable, const Node& node, const Comparison& comparison,
          const Frame& frame, Host& host)
      : executable_(executable), node_(node), comparison_(comparison), frame_(frame), host_(host) {}

  // Each step goes on to an operand that differs too, so it ends where the fault begins.
  [[nodiscard]] Program reduced(ValueId store) const {
    Program smallest = alone(*node_.loop(), executable_.program.buffers);
    for (std::vector<ValueId> suspects = {store}; !suspects.empty();) {
      const ValueId suspect = suspects.back();
      suspects.pop_back();
      Program candidate = computing_only(suspect);
      if (!differs(candidate)) continue;
      smallest = std::move(candidate);
      suspects.clear();
      for_each_input(node_.loop()->ops[suspect],
                     [&](ValueId input) { push_unique(suspects, input); });
    }
    return smallest;
  }

  [[nodiscard]] std::vector<Ref> inputs_of(const Program& program) const {
    std::vector<Ref> inputs;
    for (const Argument& input : program.inputs) {
      if (!input.is(Argument::Kind::Tensor)) {
        inputs.push_back(host_.integer(frame_.symbols[input.number->number]));
        continue;
      }
      // An old version lay where its new one does.
      const auto is_its = [&](BufferId id) {
        return program.buffers[id].updates == input.view.buffer;
      };
      const auto next = std::ranges::find_if(written_, is_its);
      inputs.push_back(comparison_.earlier(next == written_.end() ? input.view.buffer : *next));
    }
    return inputs;
  }

 private:
  [[nodiscard]] Program alone(Loop loop, std::vector<Buffer> buffers) const {
    Program program;
    program.buffers = std::move(buffers);
    Node& node = program.nodes.emplace_back(Node{std::move(loop)});
    for (const int origin : node_.origins) {
      node.origins.push_back(count(program.origins));
      program.origins.push_back(executable_.program.origins[origin]);
      program.origins.back().needs.clear();
    }
    const std::vector<BufferId> reads = program.reads(node);
    std::vector<Argument> tensors;
    for (const BufferId id : reads) {
      const Buffer old = program.buffers[id];
      program.buffers[id] = {.dtype = old.dtype, .device = old.device, .layout = old.layout};
      tensors.push_back(Argument::of(program.whole(id)));
    }
    for (const BufferId id : node.writes()) {
      Buffer& result = program.buffers[id];
      result.part_of = kNone;
      if (!contains(reads, result.reuses)) result.reuses = kNone;
      program.outputs.push_back(Argument::of(program.whole(id)));
    }
    std::vector<Expr> symbols = program.symbols(node);
    collect_symbols(tensors, symbols);
    for (const Expr symbol : symbols) program.inputs.push_back(Argument::of(symbol));
    extend(program.inputs, tensors);
    return program;
  }

  // Gives the loop with only the store `wanted`, or with a new store of that value.
  [[nodiscard]] Program computing_only(ValueId wanted) const {
    const Loop& whole = *node_.loop();
    std::vector<Buffer> buffers = executable_.program.buffers;
    LoopBuilder builder(whole.device, whole.extents);
    const auto copies = copy_ops(builder, whole, AxisMap::identity(whole), [&](ValueId id, Op& op) {
      return op.is_effect() && id != wanted ? std::optional(kNone) : std::nullopt;
    });
    if (const Op& op = whole.ops[wanted]; !op.is_effect()) {
      std::vector<Expr> sizes;
      std::vector<Expr> position;
      for (const int axis : axes_in(op.support)) {
        sizes.push_back(whole.extents[axis]);
        position.push_back(whole.axis(axis));
      }
      buffers.push_back(
          {.dtype = op.dtype, .device = whole.device, .layout = Layout::contiguous(sizes)});
      builder.add({.kind = OpKind::Store,
                   .dtype = op.dtype,
                   .args = {copies[wanted], kNone, kNone},
                   .mask = op.mask == kNone ? kNone : copies[op.mask],
                   .buffer = count(buffers) - 1,
                   .index = buffers.back().layout.offset_of(position),
                   .axes = op.support});
    }
    return alone(canonical(std::move(builder).finish()), std::move(buffers));
  }

  [[nodiscard]] bool differs(const Program& candidate) const {
    if (candidate.outputs.empty()) return false;
    try {
      const Executable small =
          assemble(candidate, executable_.devices, executable_.provider, {}, {});
      const auto frame = start_frame(small, host_, inputs_of(candidate));
      const auto is_launch = [](const Executable::Instruction& step) {
        return std::holds_alternative<Executable::RunKernel>(step);
      };
      const auto launch = static_cast<int>(std::ranges::find_if(small.instructions, is_launch) -
                                           small.instructions.begin());
      frame->run_steps(0, launch);
      const Comparison comparison(small.program, small.program.nodes, *frame, host_);
      frame->run_steps(launch, launch + 1);
      return comparison.first_difference().has_value();
    } catch (const InternalError&) {
      return false;  // No tiling covers it.
    }
  }

  const Executable& executable_;
  const Node& node_;
  const Comparison& comparison_;
  const Frame& frame_;
  Host& host_;
  std::vector<BufferId> written_ = node_.writes();
};

}  // namespace

std::string save_reproducer(const Executable& executable, const Difference& difference,
                            const Comparison& comparison, const Frame& frame, Host& host) {
  const Reducer reducer(executable, *difference.node, comparison, frame, host);
  const Program program = reducer.reduced(difference.store);
  TemporaryFolder folder;
  write_file(folder / "program.fw", to_text(program));
  std::vector<Ref> inputs = reducer.inputs_of(program);
  host.save(host.list(inputs).get(), folder / "inputs.pt");
  folder.keep();
  return cat("\nPlease report it with the files in ", folder / "", ", where ",
             program.nodes[0].loop()->size(), " of its ", difference.node->loop()->size(),
             " operations remain. There, this shows it again: "
             "fusewire compile program.fw --check inputs.pt");
}

}  // namespace fw
