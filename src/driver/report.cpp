#include "driver/report.h"

#include "driver/report_flow.h"
#include "ir/printer.h"
#include "runtime/executor/requests.h"
#include "runtime/graphs/segments.h"
#include "schedule/fusion/fusion.h"
#include "support/containers.h"
#include "tiling/estimate.h"

namespace fw {
namespace {

Report::KernelEntry user_kernel_entry(const Executable& executable,
                                      const Executable::RunUserKernel& run,
                                      const UserKernelNotes& notes, const Targets& targets) {
  const Program& program = executable.program;
  const Node& node = program.nodes[run.node];
  const UserKernel& kernel = run.launch->kernel();

  Report::KernelEntry entry;
  entry.name = kernel.name;
  entry.device = device_name(run.launch->device());
  entry.tiling =
      cat("Triton", notes.summary, notes.fault.empty() ? "" : ", not understood: ", notes.fault);
  entry.launches = 1;
  entry.estimate = estimate(program, node, targets);
  entry.code = kernel.configs[0].ir;
  entry.accesses = notes.accesses;
  return entry;
}

Report::KernelEntry kernel_entry(const Executable& executable, const Executable::RunKernel& run,
                                 const Targets& targets) {
  const Program& program = executable.program;
  const auto pack = program.pack_at(run.node);
  const LaunchVariants& kernel = *executable.kernels[run.kernel];
  const CompiledKernel& variant = kernel.find(traced_key(executable, run))->compiled;
  Report::KernelEntry entry;
  entry.name = kernel.name();
  entry.device = device_name(pack[0].loop()->device);
  entry.tiling = variant.tiling;
  for (const Node& node : pack) {
    const Estimate own = estimate(program, node, targets);
    entry.estimate.ns += own.ns;
    entry.estimate.bytes += own.bytes;
  }
  entry.launches = variant.launches;
  entry.registers = variant.registers;
  entry.spilled_bytes = variant.spilled_bytes;
  entry.code = variant.code;
  return entry;
}

Report::PartitionEntry partition_entry(const Executable& executable, CaptureRange range,
                                       Capture capture) {
  const Program& program = executable.program;
  const auto launches_in = [&](CaptureRange part) {
    return static_cast<int>(std::count_if(
        program.nodes.begin() + part.first, program.nodes.begin() + part.end, [](const Node& node) {
          return node.call() != nullptr ? !node.call()->is<HostCall>() : !node.is_packed;
        }));
  };
  const int launches = launches_in(range);
  if (capture == Capture::Never || !executable.may_replay())
    return {launches, 0, "CUDA graphs are off", {}};
  const auto segments = SegmentPlanner(executable, capture).plan(executable, range, traced_size);
  int captured = 0;
  for (const Segment& segment : segments) captured += launches_in(segment.nodes);
  const bool is_wanted =
      capture == Capture::Always || executable.launch_costs.times_of(range).may_wait_for_host();
  const char* explanation =
      !is_wanted ? "the GPU takes longer than the host needs to launch"
      : captured == launches
          ? (segments.size() > 1 ? "it is divided, so that it needs no more memory"
                                 : "it is replayed whole")
      : captured > 0 ? "some launches stay outside, so that it needs no more memory"
                     : "a replay would save too few launches for what it has to copy";
  return {launches, count(segments), explanation, {}};
}

// Adds one program, and then its bodies.
class Reporter {
 public:
  Reporter(Report& report, const Executable& executable, const Compilation& compilation)
      : report_(report),
        executable_(executable),
        compilation_(compilation),
        program_(executable.program),
        lineage_{program_, count(report.operations)},
        entries_(program_.nodes.size()) {}

  void run() {
    add_operations();
    const Timeline timeline =
        estimate_timeline(program_, targets_, compilation_.options.communication);
    add_kernels();
    add_calls(timeline);
    for (const Timeline::Transfer& transfer : timeline.transfers) add_collective(transfer);
    if (&executable_ == &compilation_.executable)
      add_timeline(report_, program_, timeline, entries_);
    add_updated_buffers(report_, lineage_);
    add_refusals();
    if (executable_.devices.gpu) add_partitions();
    for (const Executable& body : executable_.bodies) Reporter(report_, body, compilation_).run();
  }

 private:
  [[nodiscard]] Report::Provenance provenance_of(int first, int end) const {
    std::vector<int> origins;
    for (int index = first; index < end; ++index) extend(origins, program_.nodes[index].origins);
    return lineage_.of(std::move(origins));
  }

  [[nodiscard]] Origin first_origin_of(const Node& node) const {
    return node.origins.empty() ? Origin() : program_.origins[node.origins[0]];
  }

  [[nodiscard]] const UserKernelNotes& notes_of(int index) const {
    return compilation_.user_kernels.at(program_.nodes[index].call()->callee);
  }

  void add_operations() {
    for (Origin origin : program_.origins) {
      for (int& earlier : origin.needs) earlier += lineage_.first;
      report_.operations.push_back(std::move(origin));
    }
    report_.operators += count(program_.origins) - 1;
  }

  void add_kernel(Report::KernelEntry entry, int node, int members) {
    entry.from = provenance_of(node, node + members);
    entry.site = {&executable_, node};
    std::fill_n(entries_.begin() + node, members, Report::Entry{"kernels", count(report_.kernels)});
    report_.kernels.push_back(std::move(entry));
  }

  void add_kernels() {
    for (const auto& instruction : executable_.instructions) {
      if (const auto* user = std::get_if<Executable::RunUserKernel>(&instruction))
        add_kernel(user_kernel_entry(executable_, *user, notes_of(user->node), targets_),
                   user->node, 1);
      if (const auto* run = std::get_if<Executable::RunKernel>(&instruction))
        add_kernel(kernel_entry(executable_, *run, targets_), run->node, count(run->members));
    }
  }

  void add_calls(const Timeline& timeline) {
    for (int index = 0; index < count(program_.nodes); ++index) {
      const Node& node = program_.nodes[index];
      const bool is_library = node.is<LibraryCall>();
      if (!is_library && !node.is<OpaqueCall>()) continue;
      auto& calls = is_library ? report_.library_calls : report_.fallbacks;
      entries_[index] = {is_library ? "library_calls" : "fallbacks", count(calls)};
      calls.push_back({{node.call()->name, first_origin_of(node).source},
                       node.call()->reason,
                       timeline.nodes[index].length(),
                       provenance_of(index, index + 1),
                       {&executable_, index}});
    }
  }

  void add_collective(Timeline::Transfer transfer) {
    const Call& start = *program_.nodes[transfer.start].call();
    const auto is_work = [](const Node& node) {
      return !node.is_packed && !node.is<Collective>() && !node.is<Wait>() && !node.is<HostCall>();
    };
    const auto nodes = program_.nodes.begin();
    entries_[transfer.start] = {"collectives", count(report_.collectives)};
    entries_[transfer.wait] = {"waits", count(report_.collectives)};
    report_.collectives.push_back(
        {std::get<Collective>(start.kind), provenance_of(transfer.start, transfer.start + 1),
         count(start.arguments[0].items), bytes_sent_by(start, program_.buffers), transfer,
         static_cast<int>(std::count_if(nodes + transfer.start, nodes + transfer.wait, is_work))});
  }

  [[nodiscard]] std::vector<RefusedPair> refused_pairs() const {
    const Options& options = compilation_.options;
    auto refused =
        explain_refusals(program_, {targets_, options.mixed_reductions, options.communication});
    std::map<BufferId, int> writers;
    for (int index = 0; index < count(program_.nodes); ++index) {
      for (const BufferId id : program_.nodes[index].writes()) writers[id] = index;
    }
    for (int index = 0; index < count(program_.nodes); ++index) {
      if (!program_.nodes[index].is<TritonCall>()) continue;
      for (const auto& [buffer, refusal] : notes_of(index).refusals) {
        if (!writers.contains(buffer)) continue;
        const auto bytes = static_cast<double>(program_.buffers[buffer].bytes(traced_size));
        refused.push_back({std::min(index, writers[buffer]), std::max(index, writers[buffer]),
                           refusal, 2 * bytes});
      }
    }
    return refused;
  }

  void add_refusals() {
    for (const auto& [first, second, refusal, bytes] : refused_pairs()) {
      const int one = entries_[first].value().place;
      const int other = entries_[second].value().place;
      if (one == other) continue;
      const Target& target = targets_.of(program_.device_of(program_.nodes[first]));
      const bool is_gain =
          refusal.reason == Refusal::Reason::Slower || refusal.reason == Refusal::Reason::Overlap;
      report_.refusals.push_back({one, other, std::string(name_of(refusal.reason)),
                                  describe(refusal),
                                  is_gain ? 0 : target.launch_ns + bytes / target.bytes_per_ns});
    }
  }

  void add_partitions() {
    const Capture capture = compilation_.options.capture;
    const std::vector<Cut> cuts = cuts_of(executable_, capture);
    for (const CaptureRange range : ranges_between(program_, cuts)) {
      report_.partitions.push_back(partition_entry(executable_, range, capture));
      report_.partitions.back().from = provenance_of(range.first, range.end);
    }
    for (int index = 0; index < count(cuts); ++index) {
      const Node& node = program_.nodes[index];
      if (cuts[index] == Cut::None || node.is_packed) continue;
      report_.cuts.push_back({first_origin_of(node), std::string(name_of(cuts[index])),
                              std::string(describe(cuts[index]))});
    }
  }

  Report& report_;
  const Executable& executable_;
  const Compilation& compilation_;
  const Targets targets_ = compilation_.platforms.targets();
  const Program& program_;
  Lineage lineage_;
  Entries entries_;
};

}  // namespace

Report make_report(const Compilation& compilation) {
  Report report;
  Reporter(report, compilation.executable, compilation).run();
  return report;
}

}  // namespace fw
