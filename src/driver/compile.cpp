#include "driver/compile.h"

#include <mutex>

#include "driver/program_cache.h"
#include "driver/traced_inputs.h"
#include "jit/provider.h"
#include "jit/tuning.h"
#include "lower/buckets.h"
#include "lower/lower.h"
#include "runtime/graphs/replayer.h"
#include "schedule/arrange.h"
#include "schedule/dead_code.h"
#include "schedule/fusion/checks.h"
#include "schedule/fusion/equal_loops.h"
#include "schedule/fusion/fusion.h"
#include "schedule/matmul/addends.h"
#include "schedule/matmul/heads.h"
#include "schedule/matmul/matmuls.h"
#include "schedule/memory/in_place.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/float_environment.h"

namespace fw {
namespace {

// What fuses decides the order of later sums, so under determinism no clock has a say in it.
FusionSettings fusion_settings(const Options& options, const Devices& devices, bool deterministic) {
  FusionSettings settings{devices.targets(), options.mixed_reductions, options.communication};
  if (!options.autotune || deterministic) return settings;
  settings.measure = [&devices](const Loop& loop, const Program& program) {
    return measure_loop(loop, program, devices.of(loop.device));
  };
  return settings;
}

Planner planner_for(const Options& options, bool deterministic) {
  if (!options.autotune) return plan_by_estimate;
  return [deterministic](const Kernel& kernel, Device& device) {
    return tuned_plan(kernel, device, deterministic);
  };
}

std::vector<bool> donated_outputs(const Program& program, int visible) {
  const Storages storages(program);
  std::vector<int> sharers(program.buffers.size());
  for_each_leaf(program.outputs, [&](const Argument& leaf) {
    if (leaf.is(Argument::Kind::Tensor)) ++sharers[storages.of(leaf.view.buffer)];
  });
  // A custom operator may have given one to another stream, which only the allocator knows.
  for (const Node& node : program.nodes) {
    if (node.call() == nullptr || !is_custom_operator(*node.call())) continue;
    for (const BufferId id : storages.of(program.reads(node), node.writes()))
      sharers[id] += program.buffers[id].device != kCpu ? 1 : 0;
  }
  std::vector<bool> donated(program.outputs.size());
  for (int place = visible; place < count(donated); ++place) {
    const BufferId id = program.outputs[place].view.buffer;
    donated[place] = id != kNone && !storages.is_input(id) && sharers[storages.of(id)] == 1;
  }
  return donated;
}

// One graph and how it is to be compiled.
struct Job {
  const AtenGraph& graph;
  const UserKernels& user_kernels;
  const Options& options;
  const Devices& devices;
  bool keep_text;
  std::string digest;  // Empty if its program is not to be kept.
};

Compilation run_stages(const Job& job, std::optional<Refusal> veto);

// For inputs that break what was assumed of their sizes. It is compiled when they first come.
std::function<const Executable&(Launcher&)> fallback_for(const Job& job) {
  struct Kept {
    AtenGraph graph;
    UserKernels user_kernels;
    Options options;
    Devices devices;
    std::once_flag once = {};
    std::optional<Executable> executable = {};
  };
  std::shared_ptr<Kept> kept(new Kept{job.graph, job.user_kernels, job.options, job.devices});
  return [kept](Launcher& launcher) -> const Executable& {
    launcher.run_unlocked([&] {
      std::call_once(kept->once, [&] {
        kept->executable =
            run_stages({kept->graph, kept->user_kernels, kept->options, kept->devices, false, ""},
                       Refusal{Refusal::Reason::Disabled})
                .executable;
      });
    });
    return kept->executable.value();
  };
}

// Empty if the cache is not to be used. It cannot hold what is spliced into users' kernels.
std::string key_of(const Job& job) {
  if (job.digest.empty() || job.keep_text || !job.user_kernels.empty()) return "";
  const auto is_on_cpu = [](const AtenValue& value) {
    return is_native(value.dtype) && value.device == kCpu;
  };
  const Targets targets = job.devices.targets();
  const bool uses_cpu = !job.devices.gpu || std::ranges::any_of(job.graph.values, is_on_cpu);
  return join(std::array{job.digest, job.options.text(), targets.gpu.text(),
                         uses_cpu ? targets.cpu.text() : "", cat(job.devices.unlike.size())},
              "\n");
}

Program lower(const Job& job, const LoweringSettings& settings) {
  const auto bucketed = bucket_collectives(job.graph, job.options.communication);
  return remove_dead_code(share_heads(
      keep_index_checks(lower_to_loops(bucketed ? *bucketed : job.graph, settings).program)));
}

Program schedule(const Job& job, const Program& loops, std::optional<Refusal> veto, Trace& trace,
                 UserFusion& user) {
  const Options& options = job.options;
  const Targets targets = job.devices.targets();
  const FusionSettings fusion = fusion_settings(options, job.devices, job.graph.deterministic);
  Program fused = trace.stage("fuse", &loops, [&] {
    return !options.fusion ? loops
                           : share_equal_loops(remove_dead_code(
                                 fuse(fold_addends(loops, options.allows_tf32), fusion)));
  });
  // After the loops have found each other, so that a kernel takes in whole chains.
  if (!job.user_kernels.empty()) {
    fused = trace.stage("splice", &fused, [&] {
      user = fuse_user_kernels(fused, job.user_kernels, {targets, veto, options.communication});
      return remove_dead_code(std::move(user.program));
    });
    trace.stages.back().seconds -= user.analysis_seconds;
    trace.stages.push_back({"inspect", user.analysis_seconds, ""});
  }
  fused = trace.stage("products", &fused, [&] {
    // Whether a product has a tiling depends on the GPU, and the schedule knows only one.
    const auto generates = job.devices.unlike.empty() ? options.generate_products : false;
    const MatmulSettings products{generates, options.allows_tf32, options.fusion, !veto,
                                  job.graph.visible_outputs};
    return schedule_matmuls(fused, fusion, products);
  });
  // Buffers are plain values until here, so fusion never has to think about mutation.
  const Program placed = trace.stage("place", &fused, [&] { return place_updates(fused); });
  return trace.stage("arrange", &placed, [&] {
    return arrange(placed, targets, options.fusion, options.capture, options.communication);
  });
}

Program recall_or_schedule(const Job& job, const LoweringSettings& settings,
                           std::optional<Refusal> veto, Trace& trace, UserFusion& user) {
  const std::string key = key_of(job);
  const auto make = [&] {
    const Program loops = trace.stage("lower", nullptr, [&] { return lower(job, settings); });
    return schedule(job, loops, veto, trace, user);
  };
  if (key.empty()) return make();
  if (auto known = trace.stage("cache", nullptr, [&] { return recall_program(key); })) {
    for (const char* spared : {"lower", "fuse", "products", "place", "arrange"})
      trace.stages.push_back({spared, 0, ""});
    return std::move(*known);
  }
  Program made = make();
  trace.stage("cache", &made, [&] { return remember_program(key, made); });
  return made;
}

Executable build(const Job& job, const Program& program, const UserFusion& user) {
  const Options& options = job.options;
  Executable executable =
      assemble(program, job.devices, planner_for(options, job.graph.deterministic), user.kernels,
               user.assumptions);
  if (options.check_memory) executable.plan_to_check = plan_memory(program);
  executable.checks = {options.synchronize, options.check_finite, options.check_kernels};
  // A general variant may sum in another order, and whether it runs depends on earlier calls.
  if (!job.graph.deterministic) executable.history = std::make_shared<SizeHistory>();
  executable.replayer = Replayer::make(executable, options.capture);
  build_for_traced_sizes(executable);
  return executable;
}

// With no traced graph behind it, and as it is if it has been placed in memory already.
Program schedule_alone(const Program& program, const Options& options, const Devices& devices,
                       Trace& trace) {
  const auto reuses = [](const Buffer& buffer) { return buffer.reuses != kNone; };
  if (std::ranges::any_of(program.buffers, reuses) ||
      std::ranges::any_of(program.nodes, &Node::is_packed))
    return program;
  AtenGraph graph;
  graph.visible_outputs = count(program.outputs);
  UserFusion user;
  return schedule({graph, {}, options, devices, false, ""}, program, std::nullopt, trace, user);
}

Compilation run_stages(const Job& job, std::optional<Refusal> veto) {
  const DefaultFloatEnvironment environment;
  const AtenGraph& graph = job.graph;
  const Options& options = job.options;
  Trace trace(job.keep_text);
  std::vector<Executable> bodies;
  std::map<int, UserKernelNotes> notes;
  LoweringSettings settings{.draws_as_eager = options.eager_random};
  for (const AtenGraph& body : graph.bodies) {
    Compilation compiled = compile(body, job.user_kernels, options, job.devices, job.keep_text,
                                   job.digest.empty() ? "" : cat(job.digest, " ", bodies.size()));
    settings.body_has_effect.push_back(
        std::ranges::any_of(compiled.executable.program.nodes, &Node::has_effect));
    bodies.push_back(std::move(compiled.executable));
    extend(trace.stages, compiled.stages);
    notes.merge(compiled.user_kernels);
  }
  UserFusion user;
  const Program program = recall_or_schedule(job, settings, veto, trace, user);
  notes.merge(user.notes);
  if (!veto && !options.generate_products.has_value())
    extend(user.assumptions, limits_of_matmuls(program, job.devices.targets().gpu));
  Executable executable =
      trace.stage("compile", &program, [&] { return build(job, program, user); });
  executable.bodies = std::move(bodies);
  if (!executable.assumptions.empty()) executable.fallback = fallback_for(job);
  return {std::move(executable),
          std::move(trace.stages),
          output_arrangements(graph, program),
          donated_outputs(program, graph.visible_outputs),
          options,
          std::move(notes),
          preconditions_of(graph, program)};
}

}  // namespace

std::vector<Stage> scheduling_stages(const Program& program, const Options& options,
                                     const Devices& devices) {
  Trace trace(true);
  schedule_alone(program, options, devices, trace);
  return std::move(trace.stages);
}

Compilation compile_program(const Program& program, const Options& options,
                            const Devices& devices) {
  if (std::ranges::any_of(program.nodes,
                          [](const Node& node) { return node.is(Call::Role::User); }))
    fail("the program calls a Triton kernel, which its text does not hold");
  Trace trace(false);
  const Program scheduled = schedule_alone(program, options, devices, trace);
  Executable executable = trace.stage("compile", &scheduled, [&] {
    return build({{}, {}, options, devices, false, ""}, scheduled, {});
  });
  return {std::move(executable), std::move(trace.stages), {}, {}, options, {}};
}

Compilation compile(const AtenGraph& graph, const UserKernels& user_kernels, const Options& options,
                    const Devices& devices, bool keep_text, const std::string& digest) {
  const Job job{graph, user_kernels, options, devices, keep_text, digest};
  if (!options.fusion) return run_stages(job, Refusal{Refusal::Reason::Disabled});
  try {
    return run_stages(job, std::nullopt);
  } catch (const BuildFailed&) {
    // If the user's own kernel is at fault, this throws again.
    return run_stages(job, Refusal{Refusal::Reason::NotBuilt});
  }
}

}  // namespace fw
