#include "schedule/judge.h"

#include "schedule/dead_code.h"
#include "schedule/in_place.h"
#include "schedule/merge.h"
#include "schedule/recompute.h"
#include "support/containers.h"
#include "tiling/plan.h"

namespace fw {
namespace {

using Reason = Refusal::Reason;

// Compile time grows faster than a kernel's length, and CUDA passes at most 4 KB of arguments.
constexpr int kMostOps = 700;
constexpr int kMostBuffers = 200;

bool is_too_large(const Loop& loop) {
  if (loop.size() <= kMostBuffers) return false;
  return loop.size() > kMostOps ||
         count(loop.buffers_of(OpKind::Load)) + count(loop.buffers_of(OpKind::Store)) >
             kMostBuffers;
}

}  // namespace

Judge::Judge(const Program& program, const Dependencies& graph, const Targets& targets,
             const std::vector<double>& times)
    : program_(program),
      graph_(graph),
      targets_(targets),
      times_(times),
      escaping_(program.escaping()),
      committed_to_(program.buffers.size(), kNone) {
  for (const Commit& commit : program.commits) committed_to_[commit.value] = commit.input;
}

std::variant<double, Refusal> Judge::time_of(const Loop& loop) const {
  if (loop.ops.empty()) return 0.0;
  const Target& target = targets_.of(loop.device);
  const auto estimate = estimate_kernel(loop, program_.buffers, target);
  if (!estimate) return Refusal{Reason::NoTiling};
  double ns = estimate->ns;
  // A new version of an input that cannot be written in place costs a copy later.
  for (const Op& op : loop.ops) {
    if (!op.is(OpKind::Store) || committed_to_[op.buffer] == kNone) continue;
    if (can_overwrite(loop, committed_to_[op.buffer], op.buffer)) continue;
    const auto bytes = static_cast<double>(loop.points(op.axes)->hint) * size_of(op.dtype);
    ns += 1.5 * target.launch_ns + target.latency_ns + 2 * bytes / target.bytes_per_ns;
  }
  return ns;
}

bool Judge::is_needed_only_by(BufferId buffer, const std::vector<NodeId>& readers) const {
  return !escaping_[buffer] && std::ranges::all_of(graph_.readers(buffer), [&](NodeId reader) {
    return contains(readers, reader);
  });
}

bool Judge::updates_in_place(NodeId id) const {
  return std::ranges::any_of(graph_.writes(id), [&](BufferId buffer) {
    return program_.buffers[buffer].updates != kNone;
  });
}

std::optional<Refusal> Judge::check_placement(NodeId a, NodeId b) const {
  if (graph_.node(a).loop()->device != graph_.node(b).loop()->device)
    return Refusal{Reason::Devices};
  if (graph_.epoch(a) != graph_.epoch(b)) return Refusal{Reason::Mutation};
  const auto is_awaited = [&](Token token) { return contains(graph_.node(b).waits, token); };
  if (std::ranges::any_of(graph_.node(a).signals, is_awaited)) return Refusal{Reason::Ordered};
  return std::nullopt;
}

Verdict Judge::merging(NodeId earlier, NodeId later) const {
  if (const auto refusal = check_placement(earlier, later)) return *refusal;
  if (updates_in_place(earlier) || updates_in_place(later)) return Refusal{Reason::InPlace};
  if (graph_.has_detour(earlier, later)) return Refusal{Reason::Cycle};
  auto merged =
      merge_loops(*graph_.node(earlier).loop(), *graph_.node(later).loop(), program_.buffers,
                  [&](BufferId buffer) { return is_needed_only_by(buffer, {later}); });
  if (const auto* refusal = std::get_if<Refusal>(&merged)) return *refusal;
  Loop& loop = std::get<Loop>(merged);
  if (is_too_large(loop)) return Refusal{Reason::TooLarge};
  const auto time = time_of(loop);
  if (const auto* refusal = std::get_if<Refusal>(&time)) return *refusal;
  const double saved = times_[earlier] + times_[later] - std::get<double>(time);
  if (saved <= 0) return Refusal{Reason::Slower, kNone, -saved};
  return Accept{saved, {{earlier, std::move(loop), std::get<double>(time)}}};
}

Verdict Judge::inlining(BufferId buffer) const {
  // Its work would move behind the nodes that wait for it.
  if (!graph_.node(graph_.writer(buffer)).signals.empty()) return Refusal{Reason::Ordered, buffer};
  Verdict alone = inlining_all({buffer});
  // Results that share their inputs and their readers may pay only if they go together.
  std::vector<BufferId> together = {buffer};
  for (const BufferId other : graph_.writes(graph_.writer(buffer))) {
    if (other != buffer && is_needed_only_by(other, graph_.readers(buffer)))
      together.push_back(other);
  }
  if (together.size() == 1) return alone;
  Verdict joint = inlining_all(together);
  const auto saving = [](const Verdict& verdict) {
    return std::holds_alternative<Accept>(verdict) ? std::get<Accept>(verdict).saved_ns : 0;
  };
  return saving(joint) > saving(alone) ? std::move(joint) : std::move(alone);
}

Verdict Judge::inlining_all(const std::vector<BufferId>& inlined) const {
  const BufferId buffer = inlined[0];
  const NodeId producer = graph_.writer(buffer);
  const Loop& source = *graph_.node(producer).loop();
  const auto updates_it = [&](BufferId id) {
    return contains(inlined, program_.buffers[id].updates);
  };
  Accept all;
  std::vector<NodeId> served;
  for (const NodeId reader : graph_.readers(buffer)) {
    const Loop* consumer = graph_.node(reader).loop();
    if (consumer == nullptr || check_placement(producer, reader) ||
        std::ranges::any_of(graph_.writes(reader), updates_it)) {
      continue;
    }
    auto loop = inline_buffers(source, *consumer, inlined, program_.buffers);
    if (!loop) return Refusal{Reason::IndexMismatch, buffer};
    const auto time = is_too_large(*loop) ? Refusal{Reason::TooLarge} : time_of(*loop);
    if (std::holds_alternative<Refusal>(time)) continue;
    all.saved_ns += times_[reader] - std::get<double>(time);
    all.changes.push_back({reader, std::move(*loop), std::get<double>(time)});
    served.push_back(reader);
  }

  if (is_needed_only_by(buffer, served)) {
    Loop rest = without_stores(source, [&](BufferId id) { return contains(inlined, id); });
    const double ns = std::get<double>(time_of(rest));
    all.saved_ns += times_[producer] - ns;
    all.changes.push_back({producer, std::move(rest), ns});
    if (all.saved_ns > 0) return all;
    all.changes.pop_back();
  }
  // The buffer stays, so each reader decides for itself. A trifle is not worth the longer lives
  // that this gives the producer's inputs.
  Accept some;
  for (Change& change : all.changes) {
    if (change.ns > 0.95 * times_[change.node]) continue;
    some.saved_ns += times_[change.node] - change.ns;
    some.changes.push_back(std::move(change));
  }
  if (some.changes.empty()) return Refusal{Reason::Slower, buffer, std::max(0.0, -all.saved_ns)};
  return some;
}

}  // namespace fw
