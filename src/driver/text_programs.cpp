#include "driver/text_programs.h"

#include "driver/report.h"
#include "ir/canonical.h"
#include "ir/parser.h"
#include "support/containers.h"
#include "tiling/estimate.h"

namespace fw {

std::string stage_of_text(std::string_view text, const std::string& stage, const Targets& targets,
                          const Options& options) {
  const Platforms platforms{
      {std::make_shared<Platform>(targets.cpu), std::make_shared<Platform>(targets.gpu)}};
  const Program program = read_program(text);
  if (stage == "source") {
    std::vector<std::string> codes;
    for (const auto& kernel : make_report(compile_program(program, options, platforms)).kernels)
      push_unique(codes, kernel.code);
    return join(codes, "\n");
  }
  if (stage == "read") return to_text(program);
  const std::vector<Printed> printed = print_passes(program, options, platforms);
  std::vector<std::string> stages = {"read"};
  std::vector<std::string> passes;
  const Printed* found = nullptr;
  for (const Printed& each : printed) {
    push_unique(stages, each.stage);
    push_unique(passes, each.pass);
    if (each.stage == stage || each.pass == stage) found = &each;
  }
  if (found != nullptr) return found->text;
  fail("this program has no stage ", quote(stage), ". Its stages are: ", join(stages, ", "),
       ", source", passes.empty() ? "" : cat(". Their passes are: ", join(passes, ", ")));
}

std::vector<double> estimates_of(const Program& program, const Target& gpu,
                                 const CostFactors& factors) {
  Target trial = gpu;
  static_cast<CostFactors&>(trial) = factors;
  std::vector<double> times;
  for (const Node& node : program.nodes) {
    const auto plan = node.loop() != nullptr
                          ? plan_kernel(at_traced_sizes(*node.loop()), program.buffers, gpu)
                          : std::nullopt;
    times.push_back(plan ? plan_with(plan->tiling, plan->loop, program.buffers, trial).estimate.ns
                         : estimate(program, node, trial).ns);
  }
  return times;
}

}  // namespace fw
