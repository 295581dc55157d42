#include "driver/compile.h"

#include <chrono>

#include "ir/printer.h"
#include "ir/verifier.h"
#include "lower/lower.h"
#include "runtime/building.h"
#include "runtime/tuning.h"
#include "schedule/arrange.h"
#include "schedule/checks.h"
#include "schedule/dead_code.h"
#include "schedule/fusion.h"
#include "schedule/in_place.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {
namespace {

// Runs the stages: times them, verifies their results, and says where a fault arose.
class Trace {
 public:
  explicit Trace(bool keep_text) : keep_text_(keep_text) {}

  template <class Pass>
  auto stage(const std::string& name, const Program* input, Pass pass) {
    const auto start = std::chrono::steady_clock::now();
    try {
      auto result = pass();
      stages.push_back({name, 0, ""});
      if constexpr (std::is_same_v<decltype(result), Program>) {
        verify(result);
        if (keep_text_) stages.back().text = to_text(result);
      }
      stages.back().seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      return result;
    } catch (const InternalError& error) {
      bug("Fusewire has a fault in its stage '", name, "': ", error.what(),
          input != nullptr ? save(*input) : "");
    }
  }

  std::vector<Stage> stages;

 private:
  static std::string save(const Program& program) {
    TemporaryFolder folder;
    write_file(folder / "program.fw", to_text(program));
    folder.keep();
    return cat("\nPlease report it with the program that the stage was given: ",
               folder / "program.fw");
  }

  bool keep_text_;
};

// What fuses decides the order of later sums, so under determinism no clock has a say in it.
FusionSettings fusion_settings(const Options& options, const Devices& devices, bool deterministic) {
  FusionSettings settings{devices.targets(), options.mixed_reductions};
  if (!options.autotune || deterministic) return settings;
  settings.measure = [&devices](const Loop& loop, const Program& program) {
    return measure_loop(loop, program, devices.of(loop.device));
  };
  return settings;
}

Planner planner_for(const Options& options, bool deterministic) {
  return [is_timed = options.autotune, deterministic](const Kernel& kernel, Device& device) {
    return is_timed ? tuned_plan(kernel, device, deterministic)
                    : plan_kernel(kernel.loop, kernel.buffers, device.target());
  };
}

std::vector<bool> donated_outputs(const Program& program, int visible) {
  const Storages storages(program);
  std::vector<int> sharers(program.buffers.size());
  for_each_leaf(program.outputs, [&](const Argument& leaf) {
    if (leaf.is(Argument::Kind::Tensor)) ++sharers[storages.of(leaf.view.buffer)];
  });
  std::vector<bool> donated(program.outputs.size());
  for (int place = visible; place < count(donated); ++place) {
    const BufferId id = program.outputs[place].view.buffer;
    donated[place] = id != kNone && !storages.is_input(id) && sharers[storages.of(id)] == 1;
  }
  return donated;
}

}  // namespace

Compilation compile(const AtenGraph& graph, const Options& options, const Devices& devices,
                    bool keep_text) {
  Trace trace(keep_text);
  std::vector<Executable> bodies;
  LoweringSettings settings{.draws_as_eager = options.eager_random};
  for (const AtenGraph& body : graph.bodies) {
    Compilation compiled = compile(body, options, devices, keep_text);
    settings.body_has_effect.push_back(
        std::ranges::any_of(compiled.executable.program.nodes, &Node::has_effect));
    bodies.push_back(std::move(compiled.executable));
    extend(trace.stages, compiled.stages);
  }
  const Program loops = trace.stage("lower", nullptr, [&] {
    return remove_dead_code(keep_index_checks(lower_to_loops(graph, settings).program));
  });
  const FusionSettings fusion = fusion_settings(options, devices, graph.deterministic);
  const Program fused = trace.stage("fuse", &loops, [&] {
    return options.fusion ? remove_dead_code(fuse(loops, fusion)) : loops;
  });
  // Buffers are plain values until here, so fusion never has to think about mutation.
  const Program placed = trace.stage("place", &fused, [&] { return place_updates(fused); });
  const Program arranged = trace.stage(
      "arrange", &placed, [&] { return arrange(placed, devices.targets(), options.fusion); });
  Executable executable = trace.stage("compile", &arranged, [&] {
    Executable assembled = assemble(arranged, devices, planner_for(options, graph.deterministic));
    if (options.check_memory) assembled.plan_to_check = plan_memory(arranged);
    build_for_traced_sizes(assembled);
    return assembled;
  });
  executable.bodies = std::move(bodies);
  return {std::move(executable), std::move(trace.stages), output_orders(graph, loops),
          donated_outputs(arranged, graph.visible_outputs), options};
}

}  // namespace fw
