#include "driver/compile.h"

#include <mutex>

#include "driver/passes.h"
#include "driver/program_cache.h"
#include "driver/traced_inputs.h"
#include "ir/lifetimes.h"
#include "jit/jit_provider.h"
#include "jit/tuning.h"
#include "lower/buckets.h"
#include "lower/lower.h"
#include "runtime/executor/requests.h"
#include "runtime/graphs/replayer.h"
#include "schedule/attention/neighbours.h"
#include "schedule/matmul/matmuls.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/float_environment.h"
#include "tiling/estimate.h"

namespace fw {
namespace {

std::vector<bool> donated_outputs(const Program& program, int visible) {
  const Storages storages(program);
  std::vector<int> sharers(program.buffers.size());
  for_each_leaf(program.outputs, [&](const Argument& leaf) {
    if (leaf.is(Argument::Kind::Tensor)) ++sharers[storages.of(leaf.view.buffer)];
  });
  // A custom operator may have given one to another stream, which only the allocator knows.
  for (const Node& node : program.nodes) {
    if (node.call() == nullptr || !node.call()->is_custom_operator()) continue;
    for (const BufferId id : storages.of(program.reads(node), node.writes()))
      sharers[id] += program.buffers[id].device != kCpu ? 1 : 0;
  }
  std::vector<bool> donated(program.outputs.size());
  for (int index = visible; index < count(donated); ++index) {
    const BufferId id = program.outputs[index].view.buffer;
    donated[index] = id != kNone && !storages.is_input(id) && sharers[storages.of(id)] == 1;
  }
  return donated;
}

// One graph and how it is to be compiled.
struct Job {
  const AtenGraph& graph;
  const UserKernels& user_kernels;
  const Options& options;
  const Platforms& platforms;
  bool keep_text;
  std::string digest;  // It is empty if the program is not to be cached.
  std::optional<Refusal> splice_veto = {};
  bool trusts_traced_sizes = true;

  [[nodiscard]] bool is_deterministic() const {
    return graph.deterministic || options.deterministic;
  }
};

Compilation run_stages(const Job& job);

// Gives the same job, with no decision that holds only near the traced sizes.
Job without_assumptions(Job job) {
  job.splice_veto = Refusal{Refusal::Reason::Disabled};
  job.trusts_traced_sizes = false;
  return job;
}

// Serves inputs that break what was assumed of their sizes. It compiles when they first come.
std::function<const Executable&(Launcher&)> fallback_for(const Job& job) {
  struct Kept {
    AtenGraph graph;
    UserKernels user_kernels;
    Options options;
    Platforms platforms;
    std::once_flag once = {};
    std::optional<Executable> executable = {};
  };
  std::shared_ptr<Kept> kept(new Kept{job.graph, job.user_kernels, job.options, job.platforms});
  return [kept](Launcher& launcher) -> const Executable& {
    launcher.run_unlocked([&] {
      std::call_once(kept->once, [&] {
        kept->executable =
            run_stages(without_assumptions({kept->graph, kept->user_kernels, kept->options,
                                            kept->platforms, false, ""}))
                .executable;
      });
    });
    return kept->executable.value();
  };
}

// Gives the job's cache key, or "" for none. The cache cannot hold spliced users' kernels.
std::string key_of(const Job& job) {
  if (job.digest.empty() || job.keep_text || !job.user_kernels.empty()) return "";
  const auto is_on_cpu = [](const AtenValue& value) {
    return is_native(value.dtype) && value.device == kCpu;
  };
  const Targets targets = job.platforms.targets();
  const bool uses_cpu = !job.platforms.gpu || std::ranges::any_of(job.graph.values, is_on_cpu);
  return join(std::array{job.digest, job.options.text(), targets.gpu.text(),
                         uses_cpu ? targets.cpu.text() : "", cat(job.platforms.unlike.size())},
              "\n");
}

// Whether a contraction has a tiling depends on the GPU, and the compiler knows only one.
Options usable_options(Options options, const Platforms& platforms) {
  if (!platforms.unlike.empty()) options.generate_products = options.generate_attention = false;
  return options;
}

PassSettings pass_settings(const Job& job) {
  PassSettings settings{
      usable_options(job.options, job.platforms),
      {job.platforms.targets(), job.options.mixed_reductions, job.options.communication},
      job.user_kernels,
      job.splice_veto,
      job.trusts_traced_sizes,
      job.graph.visible_outputs};

  // Fusion decides the order of later sums, so under determinism no timing may steer it.
  if (job.options.autotune && !job.is_deterministic()) {
    settings.fusion.measure = [&job](const Loop& loop, const Program& program) {
      return measure_loop(loop, program, job.platforms.of(loop.device));
    };
  }
  return settings;
}

Program recall_or_schedule(const Job& job, const LoweringSettings& settings, Trace& trace,
                           UserFusion& user) {
  const std::string key = key_of(job);
  const auto make = [&] {
    Lowered lowered = trace.stage("lower", nullptr, [&] {
      const auto bucketed = bucket_collectives(job.graph, job.options.communication);
      Lowered made = lower_to_loops(bucketed ? *bucketed : job.graph, settings);
      trace.after_pass("lower", "lower_to_loops", made.program);
      return made;
    });
    return run_passes(std::move(lowered.program), "lower", pass_settings(job), trace, user);
  };
  if (key.empty()) return make();
  if (auto known = trace.stage("cache", nullptr, [&] { return recall_program(key); })) {
    for (const std::string_view spared : stage_names()) {
      if (spared != "splice") trace.stages.push_back({std::string(spared), 0});
    }
    return std::move(*known);
  }
  Program made = make();
  trace.stage("cache", &made, [&] { return remember_program(key, made); });
  return made;
}

Executable build(const Job& job, const Program& program, const UserFusion& user) {
  const Options& options = job.options;
  const Tuning tuning = !options.autotune        ? Tuning::Off
                        : job.is_deterministic() ? Tuning::SameBits
                                                 : Tuning::Any;
  Executable executable =
      assemble(program, job.platforms.devices(), make_jit_provider(job.platforms, tuning),
               user.kernels, user.assumptions);
  if (options.capture != Capture::Never)
    executable.launch_costs = launch_costs(program, job.platforms.targets().gpu);
  if (options.check_memory) executable.plan_to_check = plan_memory(program);
  executable.checks = {options.synchronize, options.check_finite, options.check_kernels};
  // A general variant may sum in another order, and whether it runs depends on earlier calls.
  if (!job.is_deterministic()) executable.history = std::make_shared<SizeHistory>();
  executable.replayer = Replayer::make(executable, options.capture);
  executable.has_universal_variants = options.saving != Options::Saving::No;
  build_for_traced_sizes(executable);
  if (options.saving == Options::Saving::IsBeingSaved) {
    build_universal_variants(executable);
    if (executable.replayer) executable.provider->copy_kernel();
  }
  return executable;
}

// Schedules a program that has no traced graph, unless it is already placed in memory.
Program schedule_alone(const Program& program, const Options& options, const Platforms& platforms,
                       Trace& trace) {
  const auto reuses = [](const Buffer& buffer) { return buffer.reuses != kNone; };
  if (std::ranges::any_of(program.buffers, reuses) ||
      std::ranges::any_of(program.nodes, &Node::is_packed))
    return program;
  AtenGraph graph;
  graph.visible_outputs = count(program.outputs);
  UserFusion user;
  return run_passes(program, "fuse", pass_settings({graph, {}, options, platforms, false, ""}),
                    trace, user);
}

Compilation run_stages(const Job& job) {
  const DefaultFloatEnvironment environment;
  const AtenGraph& graph = job.graph;
  const Options& options = job.options;
  Trace trace(job.keep_text);
  std::vector<Executable> bodies;
  std::map<int, UserKernelNotes> notes;
  LoweringSettings settings = lowering_settings(options, job.platforms);
  for (const AtenGraph& body : graph.bodies) {
    // Lowering inlines any other body.
    const bool is_run = std::ranges::any_of(graph.nodes, [&](const AtenNode& node) {
      return node.builtin != Builtin::None && contains(node.bodies, count(bodies));
    });
    Compilation compiled =
        compile(is_run ? body : AtenGraph(), job.user_kernels, options, job.platforms,
                job.keep_text, job.digest.empty() ? "" : cat(job.digest, " ", bodies.size()));
    settings.body_has_effect.push_back(
        std::ranges::any_of(compiled.executable.program.nodes, &Node::has_effect));
    bodies.push_back(std::move(compiled.executable));
    extend(trace.stages, compiled.stages);
    extend(trace.printed, compiled.printed);
    notes.merge(compiled.user_kernels);
  }
  UserFusion user;
  const Program program = recall_or_schedule(job, settings, trace, user);
  notes.merge(user.notes);
  if (job.trusts_traced_sizes && !options.generate_products.has_value())
    extend(user.assumptions, limits_of_matmuls(program, job.platforms.targets().gpu));
  Executable executable =
      trace.stage("compile", &program, [&] { return build(job, program, user); });
  executable.bodies = std::move(bodies);
  if (!executable.assumptions.empty()) {
    executable.fallback = fallback_for(job);
    if (options.saving == Options::Saving::IsBeingSaved)
      run_stages(without_assumptions({graph, job.user_kernels, options, job.platforms, false, ""}));
  }
  return {std::move(executable),
          std::move(trace.stages),
          output_arrangements(graph, program),
          donated_outputs(program, graph.visible_outputs),
          options,
          std::move(notes),
          job.platforms,
          preconditions_of(graph, program),
          std::move(trace.printed)};
}

}  // namespace

LoweringSettings lowering_settings(const Options& options, const Platforms& platforms) {
  const auto time_of = [targets = platforms.targets()](const Program& program, const Node& node) {
    if (node.loop() == nullptr) return estimate(program, node, targets).ns;
    return time_of_tile_program(*node.loop(), program.buffers, targets);
  };

  return {options.eager_random,
          options.allows_tf32,
          options.generate_products,
          usable_options(options, platforms).generate_attention,
          time_of,
          platforms.targets().gpu.architecture.has_wgmma,
          platforms.targets().cpu.vector_bytes == 64};
}

std::vector<Printed> print_passes(const Program& program, const Options& options,
                                  const Platforms& platforms) {
  Trace trace(true);
  schedule_alone(program, options, platforms, trace);
  return std::move(trace.printed);
}

Compilation compile_program(const Program& program, const Options& options,
                            const Platforms& platforms) {
  if (std::ranges::any_of(program.nodes, [](const Node& node) { return node.is<TritonCall>(); }))
    fail("the program calls a Triton kernel, which its text does not hold");
  Trace trace(false);
  const Program scheduled = schedule_alone(program, options, platforms, trace);
  Executable executable = trace.stage("compile", &scheduled, [&] {
    return build({{}, {}, options, platforms, false, ""}, scheduled, {});
  });
  return {std::move(executable), std::move(trace.stages), {}, {}, options, {}, platforms};
}

Compilation compile(const AtenGraph& graph, const UserKernels& user_kernels, const Options& options,
                    const Platforms& platforms, bool keep_text, const std::string& digest) {
  Job job{graph, user_kernels, options, platforms, keep_text, digest};
  if (!options.fusion) return run_stages(without_assumptions(job));
  try {
    return run_stages(job);
  } catch (const BuildFailed&) {
    // If the user's own kernel is at fault, this throws again.
    job.splice_veto = Refusal{Refusal::Reason::NotBuilt};
    return run_stages(job);
  }
}

}  // namespace fw
