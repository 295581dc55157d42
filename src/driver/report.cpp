#include "driver/report.h"

#include "ir/printer.h"
#include "runtime/building.h"
#include "schedule/fusion.h"
#include "support/containers.h"

namespace fw {
namespace {

Report::KernelEntry kernel_entry(const Executable& executable, const Executable::RunKernel& run) {
  const Program& program = executable.program;
  const Node& node = program.nodes[run.node];
  const KernelVariants& kernel = *executable.kernels[run.kernel];
  const auto& variant = *kernel.find(traced_key(executable, run));
  Report::KernelEntry entry;
  entry.name = kernel.kernel().name;
  entry.device = device_name(node.loop()->device);
  entry.tiling = variant.tiling;
  entry.estimate = variant.estimate;
  for (const int id : node.origins) {
    entry.from.operators.push_back(program.origins[id].op);
    if (!program.origins[id].source.empty())
      push_unique(entry.from.sources, program.origins[id].source);
  }
  if (const Runnable* runnable = variant.runnable.get()) {
    entry.launches = count(runnable->code.launches);
    entry.registers = runnable->registers;
    entry.spilled_bytes = runnable->spilled_bytes;
    entry.code = runnable->code.text;
  }
  return entry;
}

void add_to(Report& report, const Executable& executable) {
  const Program& program = executable.program;
  report.operators += count(program.origins) - 1;  // The last stands for the outputs.
  std::vector<int> kernel_of_node(program.nodes.size(), kNone);
  for (const auto& instruction : executable.instructions) {
    const auto* run = std::get_if<Executable::RunKernel>(&instruction);
    if (run == nullptr) continue;
    kernel_of_node[run->node] = count(report.kernels);
    report.kernels.push_back(kernel_entry(executable, *run));
  }
  for (const Node& node : program.nodes) {
    const Call* call = node.call();
    if (call == nullptr || call->role == Call::Role::Service) continue;
    (call->role == Call::Role::Library ? report.library_calls : report.fallbacks)
        .push_back({{call->name, program.origins[node.origins.at(0)].source}, call->reason});
  }
  for (const auto& [first, second, refusal] :
       explain_refusals(program, executable.devices.targets())) {
    report.refusals.push_back({kernel_of_node[first], kernel_of_node[second],
                               std::string(name_of(refusal.reason)), describe(refusal)});
  }
  for (const Executable& body : executable.bodies) add_to(report, body);
}

}  // namespace

Report make_report(const Executable& executable) {
  Report report;
  add_to(report, executable);
  return report;
}

}  // namespace fw
