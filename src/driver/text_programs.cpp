#include "driver/text_programs.h"

#include "driver/report.h"
#include "ir/parser.h"
#include "support/containers.h"

namespace fw {

std::string stage_of_text(std::string_view text, const std::string& stage, const Targets& targets,
                          const Options& options) {
  const Devices devices{make_source_device(targets.cpu), make_source_device(targets.gpu)};
  const Program program = read_program(text);
  if (stage == "source") {
    std::vector<std::string> codes;
    for (const auto& kernel : make_report(compile_program(program, options, devices)).kernels)
      push_unique(codes, kernel.code);
    return join(codes, "\n");
  }
  std::vector<Stage> stages = {{"read", 0, to_text(program)}};
  extend(stages, scheduling_stages(program, options, devices));
  const auto found = std::ranges::find(stages, stage, &Stage::name);
  if (found == stages.end()) {
    fail("this program has no stage ", quote(stage),
         ". Its stages are: ", join(stages, ", ", [](const Stage& each) { return each.name; }),
         ", source");
  }
  return found->text;
}

}  // namespace fw
