#include "driver/report.h"

#include "ir/printer.h"
#include "runtime/building.h"
#include "runtime/segments.h"
#include "schedule/fusion.h"
#include "support/containers.h"

namespace fw {
namespace {

Report::Provenance provenance_of(std::vector<int> origins, const Program& program) {
  Report::Provenance from;
  sort_unique(origins);
  for (const int id : origins) {
    from.operators.push_back(program.origins[id].op);
    if (!program.origins[id].source.empty()) push_unique(from.sources, program.origins[id].source);
  }
  return from;
}

Report::KernelEntry user_kernel_entry(const Executable& executable,
                                      const Executable::RunUserKernel& run,
                                      const UserKernelNotes& notes) {
  const Program& program = executable.program;
  const Node& node = program.nodes[run.node];
  const UserKernel& kernel = run.launch->kernel();
  const Target target = executable.devices.targets().gpu;
  Report::KernelEntry entry;
  entry.name = kernel.name;
  entry.device = device_name(run.launch->device());
  entry.tiling =
      cat("Triton", notes.summary, notes.fault.empty() ? "" : ", not understood: ", notes.fault);
  entry.from = provenance_of(node.origins, program);
  entry.launches = 1;
  for (const BufferId id : buffers_in(node.call()->arguments)) {
    const Buffer& buffer = program.buffers[id];
    if (is_native(buffer.dtype))
      entry.estimate.bytes +=
          static_cast<double>(buffer.layout.numel()->hint) * size_of(buffer.dtype);
  }
  entry.estimate.ns = target.launch_ns + entry.estimate.bytes / target.bytes_per_ns;
  entry.code = kernel.configs[0].ir;
  entry.accesses = notes.accesses;
  return entry;
}

Report::KernelEntry kernel_entry(const Executable& executable, const Executable::RunKernel& run) {
  const Program& program = executable.program;
  const auto pack = program.pack_at(run.node);
  const LaunchVariants& kernel = *executable.kernels[run.kernel];
  const auto& variant = *kernel.find(traced_key(executable, run));
  const Target& target = kernel.device().target();
  Report::KernelEntry entry;
  entry.name = kernel.name();
  entry.device = device_name(pack[0].loop()->device);
  entry.tiling = variant.tiling;
  std::vector<int> origins;
  for (const Node& node : pack) {
    extend(origins, node.origins);
    entry.estimate.ns += node_ns(program, node, executable.devices.targets());
    entry.estimate.bytes +=
        estimate_kernel(*node.loop(), program.buffers, target).value_or(Estimate()).bytes;
  }
  entry.from = provenance_of(std::move(origins), program);
  if (const Runnable* runnable = variant.runnable.get()) {
    entry.launches = runnable->launches;
    entry.registers = runnable->registers;
    entry.spilled_bytes = runnable->spilled_bytes;
    entry.code = runnable->code;
  }
  return entry;
}

Report::PartitionEntry partition_entry(const Executable& executable, Stretch stretch,
                                       Capture capture) {
  const Program& program = executable.program;
  const auto launches_in = [&](Stretch part) {
    return static_cast<int>(std::count_if(
        program.nodes.begin() + part.first, program.nodes.begin() + part.end, [](const Node& node) {
          return node.call() != nullptr ? node.call()->role != Call::Role::Service
                                        : !node.is_packed;
        }));
  };
  const int launches = launches_in(stretch);
  if (capture == Capture::Never || executable.plan_to_check)
    return {launches, 0, "CUDA graphs are off"};
  const auto segments = SegmentPlanner(executable, capture).plan(executable, stretch, traced_size);
  int captured = 0;
  for (const Segment& segment : segments) captured += launches_in(segment.nodes);
  const bool is_wanted =
      capture == Capture::Always ||
      times_of(program, stretch, executable.devices.gpu->target()).is_launch_bound();
  const char* explanation =
      !is_wanted ? "the GPU takes longer than the host needs to launch"
      : captured == launches
          ? (segments.size() > 1 ? "it is divided to keep its pool of memory small"
                                 : "it is replayed whole")
      : captured > 0 ? "its largest tensors stay outside, to keep its pool of memory small"
                     : "a replay would save too few launches for what it has to copy";
  return {launches, count(segments), explanation};
}

void add_partitions(Report& report, const Executable& executable, Capture capture) {
  if (!executable.devices.gpu) return;
  const Program& program = executable.program;
  const std::vector<Cut> cuts = cuts_of(executable, capture);
  for (const Stretch stretch : stretches_between(program, cuts))
    report.partitions.push_back(partition_entry(executable, stretch, capture));
  for (int place = 0; place < count(cuts); ++place) {
    const Node& node = program.nodes[place];
    if (cuts[place] == Cut::None || node.is_packed) continue;
    Origin origin = node.origins.empty() ? Origin() : program.origins[node.origins[0]];
    report.cuts.push_back(
        {std::move(origin), std::string(name_of(cuts[place])), std::string(describe(cuts[place]))});
  }
}

Report::CollectiveEntry collective_entry(const Program& program, Timeline::Transfer transfer) {
  const Node& start = program.nodes[transfer.start];
  const auto is_work = [](const Node& node) {
    return !node.is_packed && !node.is(Call::Role::Collective) && !node.is(Call::Role::Wait) &&
           !node.is(Call::Role::Service);
  };
  const auto nodes = program.nodes.begin();
  return {start.call()->collective,
          provenance_of(start.origins, program),
          count(start.call()->arguments[0].items),
          bytes_sent_by(*start.call(), program.buffers),
          transfer,
          static_cast<int>(std::count_if(nodes + transfer.start, nodes + transfer.wait, is_work))};
}

// Returns the steps of the timeline.
std::vector<Report::Step> add_calls(Report& report, const Program& program,
                                    const Timeline& timeline,
                                    const std::vector<int>& kernel_of_node) {
  std::map<int, int> collective_of_node;
  for (const Timeline::Transfer& transfer : timeline.transfers) {
    collective_of_node[transfer.start] = collective_of_node[transfer.wait] =
        count(report.collectives);
    report.collectives.push_back(collective_entry(program, transfer));
  }
  std::vector<Report::Step> steps;
  for (int place = 0; place < count(program.nodes); ++place) {
    const Node& node = program.nodes[place];
    const Period time = timeline.nodes[place];
    if (node.is_packed) {
      steps.back().time.end = time.end;
    } else if (kernel_of_node[place] != kNone) {
      steps.push_back({"kernels", kernel_of_node[place], time});
    } else if (const auto found = collective_of_node.find(place);
               found != collective_of_node.end()) {
      steps.push_back({node.is(Call::Role::Wait) ? "waits" : "collectives", found->second, time});
    } else if (const bool is_library = node.is(Call::Role::Library);
               is_library || node.is(Call::Role::Fallback)) {
      auto& calls = is_library ? report.library_calls : report.fallbacks;
      steps.push_back({is_library ? "library_calls" : "fallbacks", count(calls), time});
      calls.push_back({{node.call()->name, program.origins[node.origins.at(0)].source},
                       node.call()->reason,
                       time.length()});
    }
  }
  return steps;
}

void add_updated_buffers(Report& report, const Program& program) {
  const Storages storages(program);
  std::map<BufferId, std::pair<int, std::vector<int>>> by_storage;  // Updates and their origins.
  for (const Node& node : program.nodes) {
    for (const BufferId id : node.writes()) {
      if (program.buffers[id].updates == kNone || node.is(Call::Role::Wait)) continue;
      auto& [updates, origins] = by_storage[storages.of(id)];
      ++updates;
      extend(origins, node.origins);
    }
  }
  for (const auto& [storage, changes] : by_storage) {
    report.updated_buffers.push_back({program.buffers[storage].bytes(traced_size), changes.first,
                                      provenance_of(changes.second, program)});
  }
}

void add_to(Report& report, const Executable& executable, const Compilation& compilation) {
  const Program& program = executable.program;
  report.operators += count(program.origins) - 1;  // The last stands for the outputs.
  std::vector<int> kernel_of_node(program.nodes.size(), kNone);
  std::map<int, const UserKernelNotes*> notes_of_node;
  for (const auto& instruction : executable.instructions) {
    if (const auto* user = std::get_if<Executable::RunUserKernel>(&instruction)) {
      const auto& notes = compilation.user_kernels.at(program.nodes[user->node].call()->callee);
      notes_of_node[user->node] = &notes;
      kernel_of_node[user->node] = count(report.kernels);
      report.kernels.push_back(user_kernel_entry(executable, *user, notes));
    }
    const auto* run = std::get_if<Executable::RunKernel>(&instruction);
    if (run == nullptr) continue;
    std::fill_n(kernel_of_node.begin() + run->node, run->members.size(), count(report.kernels));
    report.kernels.push_back(kernel_entry(executable, *run));
  }
  const Targets targets = executable.devices.targets();
  const Options& options = compilation.options;
  const Timeline timeline = estimate_timeline(program, targets, options.communication);
  auto steps = add_calls(report, program, timeline, kernel_of_node);
  if (&executable == &compilation.executable) {
    report.timeline = std::move(steps);
    report.ns = timeline.ns;
  }
  add_updated_buffers(report, program);
  auto refused =
      explain_refusals(program, {targets, options.mixed_reductions, options.communication});
  for (const auto& [place, notes] : notes_of_node) {
    for (const auto& [buffer, refusal] : notes->refusals) {
      const auto writes_it = [&, buffer = buffer](const Node& node) {
        return contains(node.writes(), buffer);
      };
      const auto other =
          static_cast<int>(std::ranges::find_if(program.nodes, writes_it) - program.nodes.begin());
      if (other < count(program.nodes))
        refused.push_back({std::min(place, other), std::max(place, other), refusal});
    }
  }
  for (const auto& [first, second, refusal] : refused) {
    if (kernel_of_node[first] == kernel_of_node[second]) continue;
    report.refusals.push_back({kernel_of_node[first], kernel_of_node[second],
                               std::string(name_of(refusal.reason)), describe(refusal)});
  }
  add_partitions(report, executable, compilation.options.capture);
  for (const Executable& body : executable.bodies) add_to(report, body, compilation);
}

}  // namespace

Report make_report(const Compilation& compilation) {
  Report report;
  add_to(report, compilation.executable, compilation);
  const MemoryPlan plan = plan_memory(compilation.executable.program);
  report.peak_bytes = plan.peak();
  for (BufferId id = 0; id < count(plan.lifetimes); ++id) {
    if (plan.lifetimes[id].first == kNone) continue;
    if (plan.storages.is_input(id)) report.donated_bytes += plan.storages.bytes(id);
    if (plan.storages.escapes(id)) report.output_bytes += plan.storages.bytes(id);
  }
  return report;
}

}  // namespace fw
