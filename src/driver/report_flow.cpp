#include "driver/report_flow.h"

#include "ir/printer.h"
#include "support/containers.h"

namespace fw {
namespace {

void add_buffers(Report& report, const Program& program, const MemoryPlan& plan,
                 const std::vector<int>& step_of_node) {
  std::vector<std::vector<int>> origins(program.buffers.size());
  for (const Node& node : program.nodes) {
    // An input stands for what it was saved for.
    for (const BufferId id : program.reads(node)) {
      if (program.buffers[id].is_donated) extend(origins[id], node.origins);
    }
    for (const BufferId id : node.writes()) extend(origins[plan.storages.of(id)], node.origins);
  }
  for (BufferId id = 0; id < count(plan.lifetimes); ++id) {
    const auto [first, last] = plan.lifetimes[id];
    const int64_t bytes = plan.storages.bytes(id);
    if (first == kNone || bytes == 0) continue;
    if (plan.storages.is_input(id)) report.donated_bytes += bytes;
    if (plan.storages.escapes(id)) report.output_bytes += bytes;
    report.buffers.push_back({type_text(program.buffers[id].dtype, program.buffers[id].layout),
                              bytes, step_of_node[first], step_of_node[last],
                              plan.storages.is_input(id), plan.storages.escapes(id),
                              Lineage{program, 0}.of(origins[id])});
  }
}

}  // namespace

Report::Provenance Lineage::of(std::vector<int> origins) const {
  Report::Provenance from;
  sort_unique(origins);
  for (const int id : origins) {
    const Origin& origin = program.origins[id];
    from.operations.push_back(first + id);
    from.operators.push_back(origin.op);
    if (!origin.source.empty()) push_unique(from.sources, origin.source);
    if (!origin.module.empty()) push_unique(from.modules, origin.module);
  }
  return from;
}

void add_timeline(Report& report, const Program& program, const Timeline& timeline,
                  const Entries& entries) {
  const MemoryPlan plan = plan_memory(program);
  std::vector<Report::Step>& steps = report.timeline;
  std::vector<std::vector<int>> makers(program.buffers.size());
  // Bookkeeping has no step, and counts with the one before it.
  std::vector<int> step_of_node;
  for (int index = 0; index < count(program.nodes); ++index) {
    const Node& node = program.nodes[index];
    std::vector<int> needs;
    for (const BufferId id : program.reads(node)) extend(needs, makers[id]);
    if (const auto& entry = entries[index]) {
      if (!node.is_packed)
        steps.push_back({*entry, timeline.nodes[index], plan.bytes[index], node.chunk});
      steps.back().time.end = timeline.nodes[index].end;
      extend(steps.back().needs, needs);
      sort_unique(steps.back().needs);
      needs = {count(steps) - 1};
    } else if (!steps.empty()) {
      steps.back().bytes_in_use = std::max(steps.back().bytes_in_use, plan.bytes[index]);
    }
    sort_unique(needs);
    for (const BufferId id : node.writes()) makers[id] = needs;
    step_of_node.push_back(std::max(0, count(steps) - 1));
  }
  report.ns = timeline.ns;
  report.peak_bytes = plan.peak();
  add_buffers(report, program, plan, step_of_node);
}

void add_updated_buffers(Report& report, const Lineage& lineage) {
  const Program& program = lineage.program;
  const Storages storages(program);
  std::map<BufferId, std::pair<int, std::vector<int>>> by_storage;  // Updates and their origins.
  for (const Node& node : program.nodes) {
    for (const BufferId id : node.writes()) {
      if (program.buffers[id].updates == kNone || node.is<Wait>()) continue;
      auto& [updates, origins] = by_storage[storages.of(id)];
      ++updates;
      extend(origins, node.origins);
    }
  }
  for (const auto& [storage, changes] : by_storage) {
    report.updated_buffers.push_back(
        {program.buffers[storage].bytes(traced_size), changes.first, lineage.of(changes.second)});
  }
}

}  // namespace fw
