#include "runtime/executable.h"

#include <unordered_map>

#include "schedule/lifetimes.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

std::vector<bool> addressed_buffers(const Program& program) {
  std::vector<bool> addressed(program.buffers.size());
  const auto mark_views = [&](const Argument& leaf) {
    if (leaf.is(Argument::Kind::Tensor) && leaf.view != program.whole(leaf.view.buffer)) {
      addressed[leaf.view.buffer] = true;
    }
  };
  for_each_leaf(program.outputs, mark_views);
  for (const Node& node : program.nodes) {
    if (node.call() != nullptr) {
      for_each_leaf(node.call()->arguments, mark_views);
    } else {
      for (const BufferId id : program.reads(node)) addressed[id] = true;
    }
    for (const BufferId id : node.writes()) {
      if (program.buffers[id].reuses != kNone) addressed[program.buffers[id].reuses] = true;
    }
  }
  return addressed;
}

// Tracing may be wrong about a tensor that is only handed on, so no other symbol is read.
std::vector<Expr> evaluated_symbols(const Program& program, const std::vector<bool>& addressed) {
  std::vector<Expr> symbols;
  const auto collect = [&](const Argument& leaf) {
    if (!leaf.is(Argument::Kind::Tensor) || leaf.view != program.whole(leaf.view.buffer))
      collect_symbols({leaf}, symbols);
  };
  for_each_leaf(program.outputs, collect);
  for (const Node& node : program.nodes) {
    if (node.call() != nullptr) {
      for_each_leaf(node.call()->arguments, collect);
    } else {
      for (const Expr symbol : program.symbols(node)) push_unique(symbols, symbol);
    }
  }
  const auto collect_layout = [&](BufferId id) {
    collect_symbols({Argument::of(program.whole(id))}, symbols);
  };
  std::ranges::for_each(program.unwritten_empties(), collect_layout);
  for (BufferId id = 0; id < count(addressed); ++id) {
    if (addressed[id]) collect_layout(id);
  }
  return symbols;
}

class Assembler {
 public:
  explicit Assembler(Executable& result)
      : result_(result), program_(result.program), addressed_(addressed_buffers(program_)) {}

  void run() {
    result_.inputs = receive(program_.inputs);
    for (const BufferId id : program_.unwritten_empties()) emit(Executable::Allocate{id});
    const auto dying = last_uses(program_);
    for (int position = 0; position < count(program_.nodes); ++position) {
      const Node& node = program_.nodes[position];
      if (node.call() != nullptr) {
        for (const BufferId id : node.call()->updated) {
          emit(Executable::Reuse{id, program_.buffers[id].reuses});
        }
        emit(Executable::RunCall{position, receive(node.call()->results)});
      } else {
        add_kernel(position);
      }
      for (const BufferId id : dying[position]) emit(Executable::Free{id});
    }
  }

 private:
  void emit(Executable::Instruction instruction) {
    result_.instructions.push_back(std::move(instruction));
  }

  std::vector<Executable::Receive> receive(const std::vector<Argument>& arguments) {
    std::vector<Executable::Receive> steps;
    for (const Argument& argument : arguments) {
      const bool is_tensor = argument.is(Argument::Kind::Tensor);
      Executable::Receive step{argument, {}, is_tensor && addressed_[argument.view.buffer]};
      std::vector<Expr> numbers = is_tensor ? argument.view.sizes : std::vector{argument.number};
      extend(numbers, argument.view.strides);
      for (int place = 0; place < count(numbers); ++place) {
        if (!numbers[place].is(Expr::Kind::Symbol)) continue;
        if (std::erase(unbound_, numbers[place]) > 0) step.binds.push_back(place);
        result_.symbols = std::max(result_.symbols, static_cast<int>(numbers[place]->number) + 1);
      }
      steps.push_back(std::move(step));
    }
    return steps;
  }

  void add_kernel(int position) {
    const Node& node = program_.nodes[position];
    for (const BufferId id : node.writes()) {
      const BufferId old = program_.buffers[id].reuses;
      old == kNone ? emit(Executable::Allocate{id}) : emit(Executable::Reuse{id, old});
    }
    Invocation call = extract_kernel(program_, node);
    const auto [entry, is_new] =
        by_structure_.emplace(call.kernel.structure(), count(result_.kernels));
    if (is_new) {
      // A profiler lists kernels by name, so different ones get different names.
      if (const int earlier = names_[call.kernel.name]++; earlier > 0) {
        call.kernel.name += cat("_", earlier);
      }
      Device& device = result_.devices.of(call.kernel.loop.device);
      result_.kernels.push_back(std::make_shared<KernelVariants>(std::move(call.kernel), device));
    }
    const bool is_sized_by_inputs =
        std::ranges::all_of(call.symbols, [&](Expr s) { return contains(input_symbols_, s); });
    emit(Executable::RunKernel{position, entry->second, std::move(call.buffers),
                               std::move(call.symbols), is_sized_by_inputs});
  }

  Executable& result_;
  const Program& program_;
  std::vector<bool> addressed_;
  std::vector<Expr> unbound_ = evaluated_symbols(program_, addressed_);
  std::vector<Expr> input_symbols_ = symbols_bound_by(program_.inputs);
  std::unordered_map<std::string, int> by_structure_;
  std::unordered_map<std::string, int> names_;
};

}  // namespace

Executable assemble(Program program, Devices devices) {
  Executable executable{std::move(program), std::move(devices), {}, {}, {}};
  Assembler(executable).run();
  return executable;
}

}  // namespace fw
