#include "schedule/user_kernels/user_neighbours.h"

#include <cmath>
#include <utility>

#include "ir/kernel.h"
#include "schedule/dead_code.h"
#include "schedule/fusion/recompute.h"
#include "schedule/memory/in_place.h"
#include "support/containers.h"
#include "support/error.h"
#include "tiling/estimate.h"
#include "userkernel/sum_order.h"

namespace fw {
namespace {

using Kind = triton::Access::Kind;
using Reason = Refusal::Reason;
using Epilogue = SplicePlan::Epilogue;
using Prologue = SplicePlan::Prologue;

constexpr int kMostSplicedOps = 400;
constexpr int kMostArguments = 200;
double time_of(const AddedWork& work, const Target& target) {
  return added_ns({work.memory_bytes, work.cache_bytes, work.ops,
                   std::clamp(work.programs / target.sms, 1e-3, 1.0)},
                  target);
}

class Absorber {
 public:
  Absorber(UserCall call, Inspection& inspection, const UserFusionSettings& settings)
      : program_(call.program),
        buffers_(call.program.buffers),
        graph_(call.graph),
        overlap_(call.overlap),
        id_(call.id),
        seen_(inspection),
        target_(settings.targets.gpu),
        veto_(inspection.fault().empty() ? settings.veto : Refusal{Reason::NotUnderstood}),
        escaping_(program_.escaping()),
        outputs_(graph_.writes(id_)) {}

  bool run(UserKernel& kernel, UserKernelNotes& notes) {
    if (!veto_) detach_outputs();
    while (std::ranges::any_of(readers(), [&](NodeId id) { return try_epilogue(id); })) {
    }
    for (const BufferId operand : std::vector(graph_.reads(id_))) try_prologue(operand);
    notes.refusals.assign(refusals_.begin(), refusals_.end());
    if (veto_) return false;
    settle_in_place();
    kernel = spliced(plan_).value().kernel;
    notes.summary = summary();
    return plan_.changes_code() || !detached_.empty();
  }

 private:
  [[nodiscard]] std::vector<NodeId> readers() const {
    std::vector<NodeId> found;
    for (const BufferId output : outputs_) {
      for (const NodeId id : graph_.readers(output)) {
        if (graph_.node(id).plain_loop() != nullptr) push_unique(found, id);
      }
    }
    return found;
  }

  [[nodiscard]] bool is_needed_beyond(BufferId buffer, NodeId reader) const {
    return escaping_[buffer] ||
           graph_.readers(buffer).size() > graph_.readers(buffer).count(reader);
  }

  [[nodiscard]] std::optional<Spliced> spliced(const SplicePlan& plan) const {
    try {
      return splice(seen_, plan, kernel_name(program_, {&graph_.node(id_), 1}));
    } catch (const triton::NotUnderstood&) {
      return std::nullopt;
    }
  }

  // Builds the call under the current plan, which also stands for the work of `other`.
  [[nodiscard]] Node node_for(const Spliced& result, NodeId other) const {
    Node node = graph_.node(id_);
    Call& call = std::get<Call>(node.work);
    call.arguments = result.arguments;
    call.updated = outputs_;
    std::erase_if(call.updated, [&](BufferId id) { return contains(plan_.dropped, id); });
    for (const Epilogue& epilogue : plan_.epilogues)
      extend(call.updated, epilogue.loop.buffers_of(OpKind::Store));
    for (const auto list : {&Node::origins, &Node::waits, &Node::signals}) {
      extend(node.*list, graph_.node(other).*list);
      sort_unique(node.*list);
    }
    return node;
  }
  void install() { graph_.replace(id_, node_for(spliced(plan_).value(), id_)); }

  // An output that is overwritten whole need not start as a copy of its old version.
  void detach_outputs() {
    for (const BufferId output : outputs_) {
      const BufferId old = buffers_[output].updates;
      if (old == kNone || !seen_.covers(output)) continue;
      if (seen_.has(output, Kind::Read)) {
        SplicePlan plan = plan_;
        plan.prologues.push_back({output, old});
        if (!seen_.reads_only_old_values(output) || !seen_.can_replace(output, Kind::Read) ||
            !spliced(plan))
          continue;
        plan_ = std::move(plan);
      }
      detached_[output] = std::exchange(buffers_[output].updates, kNone);
    }
    install();
  }

  [[nodiscard]] double time_of_loop(const Loop& loop) const {
    return loop.ops.empty() ? 0 : estimate_kernel(loop, buffers_, target_).value_or(Estimate()).ns;
  }

  // `apart_ns` is the time of the work that the change makes needless.
  [[nodiscard]] std::variant<Spliced, Refusal> judge(const SplicePlan& plan,
                                                     double apart_ns) const {
    int ops = 0;
    for (const Prologue& prologue : plan.prologues)
      ops += prologue.loop ? prologue.loop->size() : 1;
    for (const Epilogue& epilogue : plan.epilogues) ops += epilogue.loop.size();
    if (ops > kMostSplicedOps) return Refusal{Reason::TooLarge};
    auto result = spliced(plan);
    if (!result) return Refusal{Reason::IndexMismatch};
    if (count(result->arguments) > kMostArguments) return Refusal{Reason::TooLarge};
    const Spliced before = spliced(plan_).value();
    double added_ns = -HUGE_VAL;
    for (int config = 0; config < count(result->work); ++config) {
      const double earlier = before.work.empty() ? 0 : time_of(before.work[config], target_);
      added_ns = std::max(added_ns, time_of(result->work[config], target_) - earlier);
    }
    if (added_ns >= apart_ns) return Refusal{Reason::Slower, kNone, added_ns - apart_ns};
    if (!keeps_order_of_sums(seen_, *result)) return Refusal{Reason::SumOrder};
    return std::move(*result);
  }

  [[nodiscard]] std::optional<Refusal> check_placement(NodeId earlier, NodeId later,
                                                       const Loop& loop) const {
    const auto is_here = [&](BufferId id) { return buffers_[id].device == loop.device; };
    const auto is_awaited = [&](Token token) { return contains(graph_.node(later).waits, token); };
    if (veto_) return veto_;
    if (!std::ranges::all_of(outputs_, is_here)) return Refusal{Reason::Devices};
    if (graph_.epoch(earlier) != graph_.epoch(later)) return Refusal{Reason::Mutation};
    if (std::ranges::any_of(graph_.node(earlier).signals, is_awaited))
      return Refusal{Reason::Ordered};
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Refusal> check_epilogue(NodeId reader) const {
    const Loop& loop = *graph_.node(reader).loop();
    if (auto refusal = check_placement(id_, reader, loop)) return refusal;
    for (const Op& op : loop.ops) {
      if (op.is(OpKind::Store) && buffers_[op.buffer].updates != kNone)
        return Refusal{Reason::InPlace, op.buffer};
    }
    if (!is_pointwise(loop, loop.effects(), buffers_)) return Refusal{Reason::NotPointwise};
    for (const Op& op : loop.ops) {
      if (op.is(OpKind::Store) && op.axes != loop.all_axes()) return Refusal{Reason::Shapes};
      if (!op.is(OpKind::Load) || graph_.writer(op.buffer) != id_) continue;
      if (!contains(outputs_, op.buffer)) return Refusal{Reason::IndexMismatch, op.buffer};
      if (!seen_.can_replace(op.buffer, Kind::Write))
        return Refusal{Reason::NotUnderstood, op.buffer};
      if (!seen_.covers(op.buffer)) return Refusal{Reason::Coverage, op.buffer};
    }
    if (graph_.has_detour(id_, reader)) return Refusal{Reason::Cycle};
    // We do not know how long the kernel takes, so it is never made to wait.
    if (overlap_.window(reader).begin > overlap_.window(id_).begin) return Refusal{Reason::Overlap};
    return std::nullopt;
  }

  bool try_epilogue(NodeId reader) {
    const Loop loop = *graph_.node(reader).loop();
    const std::vector<BufferId> written = graph_.writes(reader);
    auto refusal = check_epilogue(reader);
    std::vector<BufferId> taken;
    if (!refusal) taken = loop.buffers_of(OpKind::Load);
    std::erase_if(taken, [&](BufferId id) { return !contains(outputs_, id); });
    SplicePlan plan = plan_;
    for (const BufferId output : taken) {
      const bool is_reread = seen_.has(output, Kind::Read) && !detached_.contains(output);
      if (!is_needed_beyond(output, reader) && !is_reread) plan.dropped.push_back(output);
    }
    plan.epilogues.push_back({kNone, loop});
    // The epilogue attaches to whichever of those outputs is stored last.
    for (const BufferId output : taken) {
      plan.epilogues.back().buffer = output;
      const auto verdict = judge(plan, time_of_loop(loop));
      if (const auto* reason = std::get_if<Refusal>(&verdict)) {
        if (!refusal || reason->reason != Reason::IndexMismatch) refusal = *reason;
        continue;
      }
      plan_ = std::move(plan);
      graph_.merge(id_, reader, node_for(std::get<Spliced>(verdict), reader), id_);
      refusals_.erase(written[0]);
      return true;
    }
    if (refusal && !written.empty()) refusals_.insert_or_assign(written[0], *refusal);
    return false;
  }

  // Gives the plan in which `loop` computes `operand`, unless an epilogue or a store needs it too.
  [[nodiscard]] std::variant<SplicePlan, Refusal> with_prologue(BufferId operand,
                                                                const Loop& loop) const {
    const Op* store = plain_store(loop, operand);
    if (store == nullptr || buffers_[operand].updates != kNone)
      return Refusal{Reason::InPlace, operand};
    if (!is_pointwise(loop, {store->args[0]}, buffers_) || store->in_bits)
      return Refusal{Reason::NotPointwise};
    if (seen_.may_change(operand) || !seen_.can_replace(operand, Kind::Read))
      return Refusal{Reason::NotUnderstood, operand};
    for (const BufferId output : outputs_) {
      if (buffers_[output].updates == operand) return Refusal{Reason::Coverage, output};
    }
    SplicePlan plan = plan_;
    if (contains(buffers_in(seen_.arguments), operand))
      plan.prologues.push_back({operand, operand});
    for (Prologue& prologue : plan.prologues) {
      if (prologue.source == operand) prologue.loop = loop;
    }
    for (Epilogue& epilogue : plan.epilogues) {
      if (!contains(epilogue.loop.buffers_of(OpKind::Load), operand)) continue;
      auto inlined = inline_buffers(loop, epilogue.loop, {operand}, buffers_);
      if (!inlined) return Refusal{Reason::IndexMismatch, operand};
      if (has_oversized_index(*inlined)) return Refusal{Reason::TooLarge, operand};
      epilogue.loop = std::move(*inlined);
    }
    return plan;
  }

  void try_prologue(BufferId operand) {
    const NodeId producer = graph_.writer(operand);
    if (producer == kNone || graph_.node(producer).plain_loop() == nullptr) return;
    const auto refuse = [&](Refusal refusal) { refusals_.insert_or_assign(operand, refusal); };
    Node rest = graph_.node(producer);
    const Loop loop = *rest.loop();
    if (auto refusal = check_placement(producer, id_, loop)) return refuse(*refusal);
    if (!rest.signals.empty()) return refuse({Reason::Ordered, operand});
    auto plan = with_prologue(operand, loop);
    if (const auto* refusal = std::get_if<Refusal>(&plan)) return refuse(*refusal);
    if (!is_needed_beyond(operand, id_))
      rest.work = without_stores(loop, [&](BufferId id) { return id == operand; });
    const auto verdict =
        judge(std::get<SplicePlan>(plan), time_of_loop(loop) - time_of_loop(*rest.loop()));
    if (const auto* refusal = std::get_if<Refusal>(&verdict)) return refuse(*refusal);
    plan_ = std::move(std::get<SplicePlan>(plan));
    graph_.replace(id_, node_for(std::get<Spliced>(verdict), producer));
    rest.loop()->ops.empty() ? graph_.remove(producer) : graph_.replace(producer, std::move(rest));
  }

  [[nodiscard]] BufferId first_version_of(BufferId id) const {
    while (buffers_[id].updates != kNone) id = buffers_[id].updates;
    return id;
  }

  // Finds the input whose memory is to end up with `id`, or with a later version of it.
  [[nodiscard]] BufferId destined_for(BufferId id) const {
    for (const Commit& commit : program_.commits) {
      if (first_version_of(commit.value) == id) return commit.input;
    }
    return kNone;
  }

  // Finds the result that is stored just where the user's kernel stored `output`.
  [[nodiscard]] BufferId heir_of(BufferId output) const {
    if (!contains(plan_.dropped, output)) return output;
    for (const auto& [anchor, loop] : plan_.epilogues) {
      for (const BufferId result :
           anchor == output ? loop.buffers_of(OpKind::Store) : std::vector<BufferId>()) {
        const Buffer& buffer = buffers_[result];
        if (buffer.dtype == buffers_[output].dtype && buffer.layout == buffers_[output].layout &&
            buffer.part_of == kNone && buffer.updates == kNone &&
            can_overwrite(loop, output, result))
          return result;
      }
    }
    return kNone;
  }

  // Makes `result` a version of `old` under `plan`, unless the call would still need both.
  bool adopt_in_place(SplicePlan plan, BufferId old, BufferId result) {
    const auto changed = spliced(plan);
    if (!changed || contains(buffers_in(changed->arguments), old) ||
        !keeps_order_of_sums(seen_, *changed))
      return false;
    buffers_[result].updates = old;
    plan_ = std::move(plan);
    install();
    return true;
  }

  void reattach(BufferId output, BufferId old) {
    const BufferId result = heir_of(output);
    if (result == kNone) return;
    SplicePlan plan = plan_;
    const bool is_loaded = std::erase_if(plan.prologues, [&](const Prologue& prologue) {
                             return prologue.buffer == output && !prologue.loop;
                           }) > 0;
    plan.homes[output] = result;
    const auto runs_later = [&](NodeId id) { return graph_.rank(id) > graph_.rank(id_); };
    const bool is_dying = graph_.writer(old) != kNone && !escaping_[old] &&
                          std::ranges::none_of(graph_.readers(old), runs_later);
    const bool stays = destined_for(result) == first_version_of(old) || (is_loaded && is_dying);
    if (stays && adopt_in_place(plan, old, result)) return void(detached_.erase(output));
    // Other loads than the user's may change the order of its sums. Then a copy is the lesser evil.
    if (is_loaded && result == output && !keeps_order_of_sums(seen_, spliced(plan_).value())) {
      buffers_[output].updates = old;
      plan_ = std::move(plan);
      install();
    }
  }

  // Results go straight to the memory that they would otherwise be copied to.
  void settle_in_place() {
    for (const auto& [output, old] : std::map(detached_)) reattach(output, old);
    for (const BufferId result : std::vector(graph_.writes(id_))) {
      const BufferId input = destined_for(result);
      if (input == kNone || buffers_[input].layout != buffers_[result].layout ||
          buffers_[input].dtype != buffers_[result].dtype ||
          contains(buffers_in(seen_.arguments), input) || is_loaded_elsewhere(input, result))
        continue;
      SplicePlan plan = plan_;
      plan.homes[input] = result;
      adopt_in_place(std::move(plan), input, result);
    }
  }

  // Tells whether anything loads `input` but the threads that store that element of `result`.
  [[nodiscard]] bool is_loaded_elsewhere(BufferId input, BufferId result) const {
    const auto loads_it = [&](const Loop& loop) {
      return contains(loop.buffers_of(OpKind::Load), input);
    };
    return std::ranges::any_of(plan_.prologues,
                               [&](const Prologue& p) {
                                 return p.source == input || (p.loop && loads_it(*p.loop));
                               }) ||
           std::ranges::any_of(plan_.epilogues, [&](const Epilogue& e) {
             return loads_it(e.loop) &&
                    (e.loop.effects().size() > 1 || !can_overwrite(e.loop, input, result));
           });
  }

  [[nodiscard]] std::string summary() const {
    const auto name_of_buffer = [&](BufferId id) {
      const auto found =
          std::ranges::find(seen_.arguments, id, [](const Argument& a) { return a.view.buffer; });
      return seen_.kernel.argument_names[found - seen_.arguments.begin()];
    };
    std::string text;
    for (const Prologue& prologue : plan_.prologues)
      text += cat(prologue.loop ? ", prologue on " : ", out of place on ",
                  name_of_buffer(prologue.buffer));
    for (const Epilogue& epilogue : plan_.epilogues)
      text += cat(", epilogue on ", name_of_buffer(epilogue.buffer));
    return text;
  }

  Program& program_;
  std::vector<Buffer>& buffers_;
  Dependencies& graph_;
  const OverlapGuard& overlap_;
  NodeId id_;
  Inspection& seen_;
  const Target& target_;
  std::optional<Refusal> veto_;
  std::vector<bool> escaping_;
  std::vector<BufferId> outputs_;  // These are the user's own outputs.
  SplicePlan plan_;
  std::map<BufferId, BufferId> detached_;  // It maps each to the version that it updated.
  std::map<BufferId, Refusal> refusals_;
};

}  // namespace

bool absorb_neighbours(UserCall call, Inspection& inspection, const UserFusionSettings& settings,
                       UserKernel& kernel, UserKernelNotes& notes) {
  return Absorber(call, inspection, settings).run(kernel, notes);
}

}  // namespace fw
