#include "runtime/checks/kernel_checks.h"

#include "ir/verifier.h"
#include "runtime/checks/comparison.h"
#include "runtime/checks/reproducer.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

std::string label_of(const Program& program, const Node& node, const std::string& kernel) {
  if (!kernel.empty()) return kernel;
  const std::string module = node.origins.empty() ? "" : program.origins[node.origins[0]].module;
  return cat("fusewire::", node.call()->name, module.empty() ? "" : cat(" in ", module));
}

// Gives the results that are complete, and in which every element is defined.
std::vector<BufferId> finished_results(const Program& program, const Node& node) {
  if (node.is<Collective>()) return {};
  std::vector<BufferId> results = node.writes();
  // Attention leaves gaps in the statistics that follow its result.
  if (node.is<AttentionCall>() && !as<AttentionCall>(node.call()->kind)->is_backward)
    results = buffers_in({node.call()->results.at(0)});
  std::erase_if(results, [&](BufferId id) {
    return !is_float(program.buffers[id].dtype) || program.buffers[id].part_of != kNone;
  });
  return results;
}

void check_finite(const Program& program, const Node& node, const std::string& label, Frame& frame,
                  Host& host) {
  for (const BufferId id : finished_results(program, node)) {
    const std::string found = host.describe_non_finite(frame.slots[id].tensor.get());
    if (!found.empty())
      fail(label, " gave ", found, ". It comes from ", describe_origins(program, node));
  }
}

}  // namespace

void run_observed(const Executable& executable, int node, const std::string& kernel, Frame& frame,
                  Host& host, const std::function<void()>& launch) {
  const Program& program = executable.program;
  const auto pack = program.pack_at(node);
  if (pack[0].is<HostCall>() && pack[0].call()->builtin() != Builtin::Join) return launch();
  const std::string label = label_of(program, pack[0], kernel);
  const DeviceId device = program.device_of(pack[0]);
  std::optional<Comparison> comparison;
  if (executable.checks.values && pack[0].loop() != nullptr)
    comparison.emplace(program, pack, frame, host);
  host.run_watched({label, &executable, node, device}, launch);
  if (executable.checks.completion && device != kCpu) {
    const std::string fault = host.synchronize(device);
    if (!fault.empty())
      fail(label, " failed on the GPU: ", fault, "\nIt comes from ",
           describe_origins(program, pack[0]));
  }
  if (const auto difference = comparison ? comparison->first_difference() : std::nullopt) {
    fail(label, " differs from the interpreter: ", difference->text, ". It comes from ",
         describe_origins(program, *difference->node),
         save_reproducer(executable, *difference, *comparison, frame, host));
  }
  for (const Node& member : executable.checks.finite ? pack : pack.first(0))
    check_finite(program, member, label, frame, host);
}

}  // namespace fw
