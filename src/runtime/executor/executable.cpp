#include "runtime/executor/executable.h"

#include <unordered_map>

#include "runtime/cpu/library_threads.h"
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
    if (node.call() != nullptr && !node.call()->is<TritonCall>()) {
      for_each_leaf(node.call()->arguments, mark_views);
    } else {
      for (const BufferId id : program.reads(node))
        addressed[id] = is_native(program.buffers[id].dtype);
    }
    for (const BufferId id : node.writes()) {
      if (program.buffers[id].reuses != kNone) addressed[program.buffers[id].reuses] = true;
    }
  }
  return addressed;
}

// Tracing may be wrong about a tensor that is only handed on, so no other symbol is read.
std::vector<Expr> evaluated_symbols(const Executable& executable,
                                    const std::vector<bool>& addressed) {
  const Program& program = executable.program;
  std::vector<Expr> symbols;
  for (const Expr size : executable.assumptions) collect_symbols(size, symbols);
  const auto collect = [&](const Argument& leaf) {
    if (!leaf.is(Argument::Kind::Tensor) || leaf.view != program.whole(leaf.view.buffer))
      collect_symbols({leaf}, symbols);
  };
  for_each_leaf(program.outputs, collect);
  for (const Argument& input : program.inputs) {
    if (input.is(Argument::Kind::Size) && input.number.is(Expr::Kind::Symbol)) collect(input);
  }
  for (const Node& node : program.nodes) {
    if (node.call() != nullptr && !node.call()->is<TritonCall>()) {
      for_each_leaf(node.call()->arguments, collect);
    } else {
      for (const Expr symbol : program.symbols(node)) push_unique(symbols, symbol);
    }
  }
  const auto collect_layout = [&](BufferId id) {
    collect_symbols({Argument::of(program.whole(id))}, symbols);
  };
  std::ranges::for_each(program.unwritten_empties(), collect_layout);
  for (const Node& node : program.nodes) {
    if (node.call() != nullptr) std::ranges::for_each(node.call()->updated, collect_layout);
  }
  for (BufferId id = 0; id < count(addressed); ++id) {
    if (addressed[id]) collect_layout(id);
  }
  return symbols;
}

bool takes_result(const Call& call) {
  const auto* matmul = as<MatmulCall>(call.kind);
  return matmul != nullptr && matmul->has_loop_form;
}

class Assembler {
 public:
  Assembler(Executable& result, const UserKernels& user_kernels)
      : result_(result),
        program_(result.program),

        user_kernels_(user_kernels),
        addressed_(addressed_buffers(program_)) {}

  void run() {
    result_.is_addressed = addressed_;
    result_.inputs = receive(program_.inputs);
    for (const BufferId id : program_.unwritten_empties()) emit(Executable::Allocate{id});
    const auto dying = last_uses(program_);
    for (int position = 0; position < count(program_.nodes);) {
      const auto pack = program_.pack_at(position);
      result_.first_instructions.resize(position + pack.size(), count(result_.instructions));
      const Call* call = pack[0].call();
      if (call != nullptr && call->is<TritonCall>()) {
        add_user_launch(position, *call);
      } else if (call != nullptr) {
        for (const BufferId id : call->updated) provide_memory(id);
        emit(Executable::RunCall{position, receive(call->results),
                                 is_too_small_for_threads(*call, program_.buffers),
                                 takes_result(*call)});
      } else {
        add_launch(position, pack);
      }
      for (const int end = position + count(pack); position < end; ++position) {
        for (const BufferId id : dying[position]) emit(Executable::Free{id});
      }
    }
    result_.first_instructions.push_back(count(result_.instructions));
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
      for (int index = 0; index < count(numbers); ++index) {
        if (!numbers[index].is(Expr::Kind::Symbol)) continue;
        if (std::erase(unbound_, numbers[index]) > 0) {
          step.binds.push_back(index);
          result_.bound_symbols.push_back(numbers[index]);
        }
        result_.symbols = std::max(result_.symbols, static_cast<int>(numbers[index]->number) + 1);
      }
      steps.push_back(std::move(step));
    }
    return steps;
  }

  void provide_memory(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.part_of != kNone) {
      const auto [first, is_first] = first_parts_.emplace(buffer.part_of, id);
      return is_first ? emit(Executable::Allocate{id}) : emit(Executable::Reuse{id, first->second});
    }
    if (buffer.reuses == kNone) return emit(Executable::Allocate{id});
    const bool is_donated = program_.buffers[buffer.reuses].is_donated && buffer.updates == kNone;
    is_donated ? emit(Executable::Claim{id, buffer.reuses, buffer.layout.reach()})
               : emit(Executable::Reuse{id, buffer.reuses});
  }

  // Members that differ only in their lengths share a kernel that takes any length.
  [[nodiscard]] std::vector<Invocation> invocations_of(std::span<const Node> pack) const {
    std::vector<Invocation> calls;
    for (const Node& node : pack) calls.push_back(extract_kernel(program_, node));
    if (pack.size() == 1) return calls;
    std::map<std::string, std::vector<std::pair<int, Invocation>>> families;
    for (int member = 0; member < count(pack); ++member) {
      if (auto general = for_any_length(calls[member]))
        families[general->kernel.structure()].emplace_back(member, std::move(*general));
    }
    for (auto& [structure, members] : families) {
      const std::string first = calls[members[0].first].kernel.structure();
      const auto is_like_first = [&](const auto& member) {
        const Invocation& exact = calls[member.first];
        return exact.symbols.empty() && exact.kernel.structure() == first;
      };
      if (members.size() == 1 || std::ranges::all_of(members, is_like_first)) continue;
      for (auto& [member, general] : members) calls[member] = std::move(general);
    }
    return calls;
  }

  // A profiler lists kernels by name, so different ones get different names.
  std::string unused_name(const std::string& name) {
    const int earlier = names_[name]++;
    return earlier > 0 ? cat(name, "_", earlier) : name;
  }

  void add_user_launch(int position, const Call& call) {
    for (const BufferId id : call.updated) provide_memory(id);
    DeviceId device = kCpu;
    for (const BufferId id : buffers_in(call.arguments))
      device = std::max(device, program_.buffers[id].device);
    emit(Executable::RunUserKernel{
        position, std::make_shared<UserLaunch>(
                      user_kernels_.at(call.callee), call.arguments, result_.provider,
                      dynamic_cast<GpuDevice&>(result_.devices.of(device)), device)});
  }

  void add_launch(int position, std::span<const Node> pack) {
    for (const Node& node : pack) {
      for (const BufferId id : node.writes()) provide_memory(id);
    }
    Executable::RunKernel run{position, 0, {}, true};
    std::vector<std::shared_ptr<const Specializer>> kernels;
    for (Invocation& call : invocations_of(pack)) {
      chain_kernel(call, program_, position);
      auto& kernel = by_structure_[call.kernel.structure()];
      if (!kernel) {
        call.kernel.name = unused_name(call.kernel.name);
        kernel = std::make_shared<Specializer>(std::move(call.kernel));
      }
      kernels.push_back(kernel);
      std::vector<Expr> symbols;
      for (const Expr value : call.symbols) collect_symbols(value, symbols);
      run.is_sized_by_inputs &=
          std::ranges::all_of(symbols, [&](Expr s) { return contains(input_symbols_, s); });
      run.members.push_back({std::move(call.buffers), std::move(call.symbols)});
    }
    const auto [entry, is_new] = by_members_.emplace(kernels, count(result_.kernels));
    if (is_new) {
      std::string name = pack.size() == 1 ? kernels[0]->kernel().name
                                          : unused_name(kernel_name(program_, pack) + "_pack");
      result_.kernels.push_back(
          std::make_shared<LaunchVariants>(std::move(name), std::move(kernels)));
    }
    run.kernel = entry->second;
    emit(std::move(run));
  }

  Executable& result_;
  const Program& program_;

  const UserKernels& user_kernels_;
  std::vector<bool> addressed_;
  std::vector<Expr> unbound_ = evaluated_symbols(result_, addressed_);
  std::vector<Expr> input_symbols_ = symbols_bound_by(program_.inputs);
  std::unordered_map<std::string, std::shared_ptr<const Specializer>> by_structure_;
  std::map<std::vector<std::shared_ptr<const Specializer>>, int> by_members_;
  std::map<BufferId, BufferId> first_parts_;  // Keyed by the whole buffer.
  std::unordered_map<std::string, int> names_;
};

}  // namespace

Executable assemble(Program program, Devices devices, std::shared_ptr<KernelProvider> provider,
                    const UserKernels& user_kernels, std::vector<Expr> assumptions) {
  Executable executable{std::move(program), std::move(devices), std::move(provider), {}, {}, {}};
  executable.assumptions = std::move(assumptions);
  Assembler(executable, user_kernels).run();
  return executable;
}

}  // namespace fw
