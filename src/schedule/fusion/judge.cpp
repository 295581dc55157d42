#include "schedule/fusion/judge.h"

#include <cmath>

#include "schedule/dead_code.h"
#include "schedule/fusion/merge.h"
#include "schedule/fusion/recompute.h"
#include "schedule/memory/in_place.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/stencils.h"

namespace fw {
namespace {

using Reason = Refusal::Reason;

// Compile time grows faster than a kernel's length, and older drivers pass at most 4 KB of
// arguments.
constexpr int kMostOps = 700;
constexpr int kMostBuffers = 200;
constexpr int kMostResultsToTryEach = 8;

bool is_too_large(const Loop& loop) {
  if (has_oversized_index(loop)) return true;
  if (loop.size() <= kMostBuffers) return false;
  return loop.size() > kMostOps ||
         count(loop.buffers_of(OpKind::Load)) + count(loop.buffers_of(OpKind::Store)) >
             kMostBuffers;
}

// Arithmetic hides behind a small loop's traffic, but shows once later fusions have removed that.
constexpr double kSurchargeOnArithmetic = 0.3;
// Estimates that differ by less than this share are a close call.
constexpr double kCloseCall = 0.15;

constexpr double kLaunchesForACopy = 1.5;
// A good gain spares the traffic of so many times the memory that it holds on to.
constexpr double kGoodGain = 1.5;
// If a buffer stays, a reader that recomputes it must get down to this share of its time.
constexpr double kWorthInliningAlone = 0.95;

// How far the peak may rise over the unfused program's.
struct Allowance {
  double share;
  int64_t bytes;
};
constexpr Allowance kForLittleGain{0.01, 1 << 20};
constexpr Allowance kForGoodGain{0.25, 32 << 20};

PeakGuard::Edit edit_for(const Change& change, int section) {
  return {change.node, section, change.loop.buffers_of(OpKind::Load),
          change.loop.buffers_of(OpKind::Store)};
}

double saving_of(const Verdict& verdict) {
  return std::holds_alternative<Accept>(verdict) ? std::get<Accept>(verdict).saved_ns : 0;
}

bool is_far_smaller(const Loop& loop, const Loop& than) {
  constexpr int64_t kFewerPoints = 16;
  return kFewerPoints * loop.points(loop.all_axes())->hint <= than.points(than.all_axes())->hint;
}

// Tells whether it has several operands and an exponential, as an activation's gradient does.
bool is_heavy(const Loop& loop) {
  const auto is_streamed = [&](const Op& op) {
    return op.is(OpKind::Load) && op.support == loop.all_axes();
  };
  return std::ranges::count_if(loop.ops, is_streamed) > 1 &&
         std::ranges::count(loop.ops, OpKind::Exp, &Op::kind) > 0;
}

// On a GPU, a stencil's registers hold its neighbours, and have no room for sums or heavy work.
bool crowds_stencil(const Loop& stencil, const Loop& other) {
  const auto reduces = [](const Loop& loop) { return !reduced_axis_sets(loop).empty(); };
  return stencil.device != kCpu && is_stencil(stencil) && !is_far_smaller(other, stencil) &&
         (reduces(stencil) || reduces(other) || is_heavy(other));
}

// Its weights were laid out for vectors, which estimates miss for so small a buffer.
bool gives_weights(const Loop& source, const Loop& stencil) {
  return stencil.device != kCpu && is_far_smaller(source, stencil) && is_stencil(stencil);
}

bool reduces_rows_and_columns(const Loop& loop) {
  const auto sets = reduced_axis_sets(loop);
  return std::ranges::any_of(sets, [&](AxisSet set) {
    return (set & sets[0]) == 0 || (set == loop.all_axes() && sets.size() > 1);
  });
}

}  // namespace

Judge::Judge(const Program& program, const Dependencies& graph, const PeakGuard& guard,
             const OverlapGuard& overlap, const FusionSettings& settings,
             const std::vector<double>& times)
    : program_(program),
      graph_(graph),
      guard_(guard),
      overlap_(overlap),
      settings_(settings),
      times_(times),
      escaping_(program.escaping()),
      committed_to_(program.buffers.size(), kNone) {
  for (const Commit& commit : program.commits) committed_to_[commit.value] = commit.input;
}

std::optional<Estimate> Judge::cost_of(const Loop& loop) const {
  if (loop.ops.empty()) return Estimate();
  const Target& target = settings_.targets.of(loop.device);
  auto estimate = estimate_kernel(loop, program_.buffers, target);
  if (!estimate) return std::nullopt;
  estimate->ns += kSurchargeOnArithmetic * estimate->arithmetic_ns;
  // A new version that cannot be written in place costs a copy later.
  for (const Op& op : loop.ops) {
    if (!op.is(OpKind::Store)) continue;
    const Buffer& next = program_.buffers[op.buffer];
    const bool reads_old =
        next.updates != kNone && contains(loop.buffers_of(OpKind::Load), next.updates);
    const BufferId old = reads_old ? next.updates : committed_to_[op.buffer];
    if (old == kNone || can_overwrite(loop, old, op.buffer)) continue;
    const Expr copied = reads_old ? next.layout.numel() : loop.points(op.axes);
    const auto bytes = static_cast<double>(copied->hint) * size_of(op.dtype);
    estimate->ns +=
        kLaunchesForACopy * target.launch_ns + target.latency_ns + 2 * bytes / target.bytes_per_ns;
  }
  return estimate;
}

double Judge::surcharge_on(const Loop& loop) const {
  return kSurchargeOnArithmetic * cost_of(loop).value_or(Estimate()).arithmetic_ns;
}

std::variant<Estimate, Refusal> Judge::cost_of_fused(const Loop& loop) const {
  if (is_too_large(loop)) return Refusal{Reason::TooLarge};
  const auto cost = cost_of(loop);
  if (!cost) return Refusal{Reason::NoTiling};
  if (!settings_.mixes_reductions && reduces_rows_and_columns(loop))
    return Refusal{Reason::Disabled};
  if (cost->spills) return Refusal{Reason::Registers};
  return *cost;
}

double Judge::measured_saving(double estimated, NodeId a, NodeId b, const Loop& fused) const {
  if (!settings_.measure || std::abs(estimated) > kCloseCall * (times_[a] + times_[b]))
    return estimated;
  const auto first = settings_.measure(*graph_.node(a).loop(), program_);
  const auto second = first ? settings_.measure(*graph_.node(b).loop(), program_) : first;
  const auto together = second ? settings_.measure(fused, program_) : second;
  return first && second && together ? *first + *second - *together : estimated;
}

Verdict Judge::within_memory(Accept accept, DeviceId device) const {
  if (accept.edits.empty()) return accept;
  const int64_t peak = guard_.peak_after(accept.edits);
  const auto rise = static_cast<double>(peak - guard_.peak());

  const double spared = accept.saved_ns * settings_.targets.of(device).bytes_per_ns;
  const Allowance allowed = spared >= kGoodGain * rise ? kForGoodGain : kForLittleGain;
  const auto before = static_cast<double>(guard_.first_peak());
  if (rise > 0 && static_cast<double>(peak - allowed.bytes) > before * (1 + allowed.share))
    return Refusal{Reason::Memory, kNone, rise};
  return accept;
}

// Another reader of the old version might need the merged loop's results, and so force a copy.
bool Judge::must_update_alone(NodeId id, NodeId other) const {
  const Loop& loop = *graph_.node(id).loop();
  return std::ranges::any_of(loop.ops, [&](const Op& op) {
    const BufferId old = op.is(OpKind::Store) ? program_.buffers[op.buffer].updates : kNone;
    return old != kNone &&
           (!op.is_indexed_store() || loop.device == kCpu || graph_.readers(old).size() > 1 ||
            graph_.writer(old) == other || graph_.readers(op.buffer).contains(other) ||
            contains(loop.buffers_of(OpKind::Load), old));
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

Verdict Judge::merging(NodeId earlier, NodeId later) const try {
  if (const auto refusal = check_placement(earlier, later)) return *refusal;
  if (must_update_alone(earlier, later) || must_update_alone(later, earlier))
    return Refusal{Reason::InPlace};
  if (graph_.has_detour(earlier, later)) return Refusal{Reason::Cycle};
  const Loop& first = *graph_.node(earlier).loop();
  const Loop& second = *graph_.node(later).loop();
  if (crowds_stencil(first, second) || crowds_stencil(second, first))
    return Refusal{Reason::Registers};
  std::optional<Verdict> best;
  for (Merged& merged : merge_loops(first, second, program_.buffers, [&](BufferId buffer) {
         return is_needed_only_by(buffer, {later});
       })) {
    auto* loop = std::get_if<Loop>(&merged);
    Verdict verdict = loop != nullptr ? merging_into(std::move(*loop), earlier, later)
                                      : std::get<Refusal>(merged);
    if (!best || saving_of(verdict) > saving_of(*best)) best = std::move(verdict);
  }
  return std::move(best).value_or(Refusal{Reason::Shapes});
} catch (const Overflow&) {
  return Refusal{Reason::TooLarge};
}

Verdict Judge::merging_into(Loop loop, NodeId earlier, NodeId later) const {
  const auto cost = cost_of_fused(loop);
  if (const auto* refusal = std::get_if<Refusal>(&cost)) return *refusal;
  const double ns = std::get<Estimate>(cost).ns;
  const double saved = measured_saving(times_[earlier] + times_[later] - ns, earlier, later, loop);
  if (saved <= 0) return Refusal{Reason::Slower, kNone, -saved};
  if (undoes_overlap(saved, overlap_.loss(earlier, times_[earlier], later) +
                                overlap_.loss(later, times_[later], earlier)))
    return Refusal{Reason::Overlap};

  const DeviceId device = loop.device;
  Accept accept{saved, {}};
  accept.changes.push_back({earlier, std::move(loop), ns});
  if (guard_.section(earlier) == guard_.section(later)) return accept;
  const auto [first, last] = guard_.room_for(earlier, later);
  accept.edits = {edit_for(accept.changes[0], std::min(first, last)), {later, first}};
  auto late = accept.edits;
  late[0].section = std::max(first, last);
  const int64_t rise_if_late =
      first == last ? 0 : guard_.peak_after(late) - guard_.peak_after(accept.edits);
  accept.runs_late = first < last && rise_if_late < 0;
  // Where other work has to move, the section is not ours to choose, so the worse one counts.
  if (accept.runs_late || (first > last && rise_if_late > 0)) accept.edits = std::move(late);
  return within_memory(std::move(accept), device);
}

Verdict Judge::inlining(BufferId buffer) const try {
  // Its work would move behind the nodes that wait for it.
  if (!graph_.node(graph_.writer(buffer)).signals.empty()) return Refusal{Reason::Ordered, buffer};
  Verdict alone = inlining_all({buffer});
  // Results that share their inputs and their readers may pay only if they go together.
  std::vector<BufferId> together = {buffer};
  for (const BufferId other : graph_.writes(graph_.writer(buffer))) {
    if (other != buffer && is_needed_only_by(other, graph_.readers(buffer)))
      together.push_back(other);
  }
  // Of many results with the same readers, only the first is tried together with the others.
  const auto speaks_for_it = [&](BufferId other) {
    return other < buffer && graph_.readers(other) == graph_.readers(buffer);
  };
  if (together.size() == 1 ||
      (count(together) > kMostResultsToTryEach && std::ranges::any_of(together, speaks_for_it)))
    return alone;
  Verdict joint = inlining_all(together);

  return saving_of(joint) > saving_of(alone) ? std::move(joint) : std::move(alone);
} catch (const Overflow&) {
  return Refusal{Reason::TooLarge, buffer};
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
    const Loop* consumer = graph_.node(reader).plain_loop();
    if (consumer == nullptr || check_placement(producer, reader) ||
        crowds_stencil(source, *consumer) || gives_weights(source, *consumer) ||
        std::ranges::any_of(graph_.writes(reader), updates_it)) {
      continue;
    }
    auto loop = inline_buffers(source, *consumer, inlined, program_.buffers);
    if (!loop) return Refusal{Reason::IndexMismatch, buffer};
    const auto cost = cost_of_fused(*loop);
    if (std::holds_alternative<Refusal>(cost)) continue;
    all.saved_ns += times_[reader] - std::get<Estimate>(cost).ns;
    all.changes.push_back({reader, std::move(*loop), std::get<Estimate>(cost).ns});
    served.push_back(reader);
  }

  const auto guarded = [&](Accept accept) {
    const auto moves = [&](const Change& change) {
      return guard_.section(change.node) != guard_.section(producer);
    };
    if (std::ranges::none_of(accept.changes, moves)) return Verdict(std::move(accept));
    for (const Change& change : accept.changes)
      accept.edits.push_back(edit_for(change, guard_.section(change.node)));
    return within_memory(std::move(accept), source.device);
  };
  if (is_needed_only_by(buffer, served)) {
    Loop rest = without_stores(source, [&](BufferId id) { return contains(inlined, id); });
    const double ns = cost_of(rest).value_or(Estimate{HUGE_VAL}).ns;
    all.saved_ns += times_[producer] - ns;
    all.changes.push_back({producer, std::move(rest), ns});
    double lost_ns = 0;
    for (const NodeId reader : served)
      lost_ns = std::max(lost_ns, overlap_.loss(producer, times_[producer] - ns, reader));
    if (all.saved_ns > 0 && undoes_overlap(all.saved_ns, lost_ns))
      return Refusal{Reason::Overlap, buffer};
    if (all.saved_ns > 0) return guarded(std::move(all));
    all.changes.pop_back();
  }
  // The buffer stays, so each reader decides for itself. A small gain is not worth the longer lives
  // that this gives the producer's inputs.
  Accept some;
  for (Change& change : all.changes) {
    if (change.ns > kWorthInliningAlone * times_[change.node]) continue;
    some.saved_ns += times_[change.node] - change.ns;
    some.changes.push_back(std::move(change));
  }
  if (some.changes.empty()) return Refusal{Reason::Slower, buffer, std::max(0.0, -all.saved_ns)};
  return guarded(std::move(some));
}

}  // namespace fw
