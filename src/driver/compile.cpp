#include "driver/compile.h"

#include <chrono>

#include "ir/printer.h"
#include "ir/verifier.h"
#include "lower/lower.h"
#include "runtime/building.h"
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
    return remove_dead_code(keep_index_checks(lower_to_loops(graph, settings)));
  });
  const Program fused = trace.stage("fuse", &loops, [&] {
    return options.fusion ? remove_dead_code(fuse(loops, devices.targets())) : loops;
  });
  // Buffers are plain values until here, so fusion never has to think about mutation.
  const Program placed = trace.stage("place", &fused, [&] { return place_updates(fused); });
  Executable executable = trace.stage("compile", &placed, [&] {
    Executable assembled = assemble(placed, devices);
    build_for_traced_sizes(assembled);
    return assembled;
  });
  executable.bodies = std::move(bodies);
  return {std::move(executable), std::move(trace.stages), output_orders(graph, loops)};
}

}  // namespace fw
