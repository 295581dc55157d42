#include "schedule/user_kernels/user_fusion.h"

#include <chrono>

#include "schedule/user_kernels/user_neighbours.h"
#include "support/containers.h"

namespace fw {
namespace {

void replace_buffer(std::vector<Argument>& arguments, BufferId old, BufferId with) {
  for_each_leaf(arguments, [&](Argument& leaf) {
    if (leaf.view.buffer == old) leaf.view.buffer = with;
  });
}

// Tracing takes a tensor for written where it is in doubt. Returns whether `version` is gone.
bool undo_version(Program& program, BufferId version) {
  const BufferId old = program.buffers[version].updates;
  const auto is_on_it = [&](const Buffer& buffer) { return buffer.aliases == version; };
  const auto commit = std::ranges::find(program.commits, version, &Commit::value);
  const bool is_committed = commit != program.commits.end();
  if (old == kNone || std::ranges::any_of(program.buffers, is_on_it) ||
      (is_committed && commit->input != old))
    return false;
  // The caller must get memory that is nobody else's.
  const bool is_shared = program.escaping()[old] || contains(buffers_in(program.inputs), old) ||
                         program.buffers[old].aliases != kNone;
  if (is_shared && contains(buffers_in(program.outputs), version)) return false;
  replace_buffer(program.outputs, version, old);
  if (is_committed) program.commits.erase(commit);
  for (Buffer& buffer : program.buffers) {
    if (buffer.updates == version) buffer.updates = old;
  }
  for (Node& node : program.nodes) {
    if (auto* call = std::get_if<Call>(&node.work)) {
      replace_buffer(call->arguments, version, old);
      std::erase(call->updated, version);
      continue;
    }
    for (Op& op : std::get<Loop>(node.work).ops) {
      if (op.buffer == version) op.buffer = old;
    }
  }
  return true;
}

bool undo_unwritten_versions(Program& program, const Call& call, Inspection& inspection) {
  bool has_changed = false;
  for (const BufferId version : std::vector(call.updated)) {
    if (inspection.may_change(version) || !undo_version(program, version)) continue;
    replace_buffer(inspection.arguments, version, program.buffers[version].updates);
    has_changed = true;
  }
  return has_changed;
}

}  // namespace

UserFusion fuse_user_kernels(Program program, const UserKernels& kernels,
                             const UserFusionSettings& settings) {
  UserFusion result;
  std::map<NodeId, Inspection> inspections;
  std::set<NodeId> relied_on;
  const auto start = std::chrono::steady_clock::now();
  for (NodeId id = 0; id < count(program.nodes); ++id) {
    const Call* call = program.nodes[id].call();
    if (call == nullptr || !call->is<TritonCall>()) continue;
    const UserKernel& kernel = kernels.at(call->callee);
    Inspection& inspection = inspections
                                 .try_emplace(id, kernel, call->arguments, program.buffers,
                                              Assumptions(symbols_bound_by(program.inputs)))
                                 .first->second;
    result.kernels[call->callee] = kernel;
    result.notes[call->callee] = {inspection.fault(), summarise(inspection), {}, ""};
    if (!settings.veto && inspection.fault().empty() &&
        undo_unwritten_versions(program, *call, inspection))
      relied_on.insert(id);
  }
  result.analysis_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (!inspections.empty()) {
    Dependencies graph(program);
    const OverlapGuard overlap(graph, program.buffers, settings.communication);
    for (auto& [id, inspection] : inspections) {
      const int callee = graph.node(id).call()->callee;
      if (absorb_neighbours({program, graph, overlap, id}, inspection, settings,
                            result.kernels[callee], result.notes[callee]))
        relied_on.insert(id);
    }
    program.nodes = std::move(graph).into_order();
  }
  for (const NodeId id : relied_on) {
    for (const Expr size : inspections.at(id).assumptions.made())
      push_unique(result.assumptions, size);
  }
  result.program = std::move(program);
  return result;
}

}  // namespace fw
