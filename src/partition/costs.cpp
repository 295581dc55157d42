#include "partition/costs.h"

#include <cmath>
#include <numeric>
#include <set>

#include "ir/gemm.h"
#include "lower/lower.h"
#include "schedule/attention/formation.h"
#include "support/containers.h"
#include "tiling/analysis/stencils.h"
#include "tiling/estimate.h"
#include "tiling/plan.h"

namespace fw {
namespace {

using Phase = JointGraph::Phase;
using Recompute = NodeCost::Recompute;

// Allocating a tensor takes this long.
constexpr double kNsForEachSavedTensor = 300;

constexpr double kShareOfFusedMatmuls = 0.75;

constexpr int64_t kFewestElementsToCompress = 1024;

bool reduces(const Loop& loop) {
  return std::ranges::any_of(loop.ops,
                             [](const Op& op) { return op.combines_axes() || op.is_scatter(); });
}

// How a value is used.
struct Uses {
  bool by_forward_call = false;
  bool by_backward_call = false;
  bool with_others = false;  // Pointwise operators of the forward combine it with other tensors.
  bool is_returned = false;
  bool must_be_saved = false;
  // Calls divide the forward into sections, and loops in different ones do not fuse.
  int first_section = kNone;
  int last_section = kNone;

  [[nodiscard]] bool is_spread() const { return first_section != last_section; }
};

// Marks the buffers that only pointwise operators separate from a user's kernel.
std::vector<bool> following_user_kernels(const Program& program,
                                         const std::vector<std::vector<const Node*>>& by_operator) {
  std::vector<bool> follows(program.buffers.size());
  const auto reads_one = [&](const Op& op) { return op.is(OpKind::Load) && follows[op.buffer]; };
  const auto does = [&](const Node* node) {
    if (node->call() != nullptr) return node->call()->is<TritonCall>();
    return std::ranges::none_of(node->loop()->ops, &Op::combines_axes) &&
           std::ranges::any_of(node->loop()->ops, reads_one);
  };
  for (const auto& nodes : by_operator) {
    if (std::ranges::none_of(nodes, does)) continue;
    for (const Node* node : nodes) {
      for (const BufferId id : node->writes()) follows[id] = true;
    }
  }
  return follows;
}

class CostFinder {
 public:
  CostFinder(const JointGraph& joint, const Lowered& lowered, const Targets& targets,
             std::optional<bool> generates_attention)
      : joint_(joint),
        graph_(joint.graph),
        targets_(targets),
        lowered_(lowered),
        scores_(find_formed_scores(lowered_.program, targets, generates_attention)),
        work_(graph_.nodes.size() + 1),
        uses_(graph_.values.size()),
        follows_repeated_collective_(graph_.values.size()),
        is_relevant_(lowered_.program.buffers.size()) {
    for (const Node& node : lowered_.program.nodes) work_[node.origins[0]].push_back(&node);
    follows_user_kernel_ = following_user_kernels(lowered_.program, work_);
    costs_.bases.resize(graph_.values.size());
    std::iota(costs_.bases.begin(), costs_.bases.end(), 0);
    costs_.values.resize(graph_.values.size());
    costs_.nodes.resize(graph_.nodes.size());
  }

  PartitionCosts run() && {
    for (const int value : joint_.tangents) costs_.values[value].is_late = true;
    for (int node = 0; node < count(graph_.nodes); ++node) classify(node);
    find_uses();
    find_overwritten_inputs();
    find_relevant_buffers();
    double most_held = 0;
    for (int value = 0; value < count(graph_.values); ++value) {
      cost_value(value);
      if (costs_.values[value].held_bytes <= most_held) continue;
      most_held = costs_.values[value].held_bytes;
      costs_.bytes_per_ns = target_of(value).bytes_per_ns;
      costs_.is_on_cpu = graph_.values[value].device == kCpu;
    }
    for (int node = 0; node < count(graph_.nodes); ++node) cost_node(node);
    for (const Node& node : lowered_.program.nodes) {
      if (node.call() != nullptr && !node.call()->is<HostCall>())
        costs_.call_ns += estimate(lowered_.program, node, targets_).ns;
    }
    return std::move(costs_);
  }

 private:
  [[nodiscard]] const Target& target_of(int value) const {
    return targets_.of(graph_.values[value].device);
  }
  [[nodiscard]] double bytes_of_value(int value) const {
    return traffic_of(graph_.values[value].layout, graph_.values[value].dtype);
  }
  [[nodiscard]] bool is_tensor(int value) const {
    return value != kNone && graph_.values[value].dtype != DType::Object;
  }
  [[nodiscard]] bool has_call(int node) const {
    return !graph_.nodes[node].bodies.empty() ||
           std::ranges::any_of(work_[node], [](const Node* work) {
             const Loop* loop = work->loop();
             return work->is_tile_program() ||
                    (loop != nullptr && loop->device != kCpu && is_stencil(*loop)) ||
                    (work->call() != nullptr && !work->call()->is<HostCall>());
           });
  }

  [[nodiscard]] bool may_take_epilogue(int node) const {
    return std::ranges::any_of(work_[node], [&](const Node* work) {
      const auto matmul = Gemm::of(work->call());
      if (!matmul) return false;
      const Buffer& result = lowered_.program.buffers[matmul->result.buffer];
      return result.device != kCpu && is_half(result.dtype);
    });
  }

  [[nodiscard]] bool is_unstored(int value) const {
    const BufferId buffer = value == kNone ? kNone : lowered_.views[value].buffer;
    return buffer != kNone && scores_.is_unstored[buffer];
  }

  // Scores are computed again inside whatever uses them, at no cost that a saved tensor could
  // spare.
  [[nodiscard]] bool gives_scores(int node) const {
    return std::ranges::any_of(graph_.nodes[node].results,
                               [&](int value) { return is_unstored(value); });
  }

  // Of its arguments, a tile program needs only the operands in memory.
  [[nodiscard]] bool is_in_tile_program(int node) const {
    return gives_scores(node) || std::ranges::any_of(work_[node], &Node::is_tile_program) ||
           std::ranges::any_of(arguments_of(node), [&](int value) { return is_unstored(value); });
  }

  [[nodiscard]] std::vector<int> results_of(int node) const {
    std::vector<int> results = graph_.nodes[node].results;
    for (const auto& [before, after] : graph_.nodes[node].mutations) results.push_back(after);
    std::erase(results, kNone);
    return results;
  }

  [[nodiscard]] std::vector<int> arguments_of(int node) const {
    const AtenNode& traced = graph_.nodes[node];
    std::vector<int> values = traced.after_values;
    for_each_value(traced.arguments, [&](int value) { values.push_back(value); });
    // What a mutating operator is given are views of its own results.
    for (const auto& [before, after] : traced.mutations) {
      std::erase_if(values, [&, after = after](int value) {
        return graph_.values[value].storage == graph_.values[after].storage;
      });
      values.push_back(before);
    }
    return values;
  }

  // Gives the argument that all its results are views of, or kNone.
  [[nodiscard]] int viewed_by(int node) const {
    const AtenNode& traced = graph_.nodes[node];
    if (traced.effect != Call::Effect::None || traced.arguments.empty() || has_call(node))
      return kNone;
    const int first = traced.arguments[0].value;
    const auto is_view = [&](int result) {
      return is_tensor(result) && graph_.values[result].storage == graph_.values[first].storage;
    };
    return is_tensor(first) && std::ranges::all_of(traced.results, is_view) ? first : kNone;
  }

  [[nodiscard]] bool needs_repeated_collective(int node) const {
    return std::ranges::any_of(arguments_of(node), [&](int value) -> bool {
      return follows_repeated_collective_[costs_.bases[value]];
    });
  }

  [[nodiscard]] Recompute recompute_policy_of(int node) const {
    const AtenNode& traced = graph_.nodes[node];
    const Phase phase = joint_.phases[node];
    const auto is_late = [&](int value) { return costs_.values[costs_.bases[value]].is_late; };
    if (phase == Phase::Backward || std::ranges::any_of(arguments_of(node), is_late))
      return Recompute::Backward;
    if (viewed_by(node) != kNone) return Recompute::View;
    // If costs had a say in whether that collective runs again, ranks could disagree.
    if (phase != Phase::Checkpointed && needs_repeated_collective(node))
      return phase == Phase::Either ? Recompute::Backward : Recompute::Never;
    const bool has_effect = traced.effect != Call::Effect::None || traced.hazards.may_communicate;
    if (phase == Phase::Either && (has_effect || has_call(node))) return Recompute::Backward;
    if (traced.is_host_call || traced.effect == Call::Effect::Mutates) return Recompute::Never;
    if (phase == Phase::Checkpointed || (gives_scores(node) && !has_effect))
      return Recompute::Loops;
    // A second run would give its sizes symbols of their own.
    const auto has_new_sizes = [&](int value) {
      return std::ranges::any_of(graph_.values[value].layout.sizes,
                                 [&](Expr size) { return graph_.depends_on_data(size); });
    };
    if (has_effect || (has_call(node) && std::ranges::any_of(results_of(node), has_new_sizes)))
      return Recompute::Never;
    return has_call(node) ? Recompute::Call : Recompute::Loops;
  }

  void classify(int node) {
    const Recompute recompute = costs_.nodes[node].recompute = recompute_policy_of(node);
    const int viewed = viewed_by(node);
    const bool follows = joint_.phases[node] == Phase::Checkpointed &&
                         (graph_.nodes[node].collective || needs_repeated_collective(node));
    for (const int value : results_of(node)) {
      follows_repeated_collective_[value] = follows && !contains(joint_.must_save, value);
      if (viewed != kNone) costs_.bases[value] = costs_.bases[viewed];
      costs_.values[value].maker = node;
      costs_.values[value].is_late = recompute == Recompute::Backward;
      costs_.values[value].is_unwanted =
          joint_.phases[node] == Phase::Checkpointed || is_unstored(value);
    }
    if (graph_.nodes[node].effect == Call::Effect::Mutates &&
        joint_.phases[node] != Phase::Backward && !arguments_of(node).empty())
      costs_.values[costs_.bases[arguments_of(node)[0]]].is_overwritten = true;
  }

  void find_uses() {
    int section = 0;
    for (int node = 0; node < count(graph_.nodes); ++node) {
      if (viewed_by(node) != kNone) continue;
      const bool is_forward = joint_.phases[node] <= Phase::Checkpointed;
      const bool is_call = has_call(node);
      const bool is_in_tiles = is_in_tile_program(node);
      for (const int value : arguments_of(node)) {
        Uses& uses = uses_[costs_.bases[value]];
        const BufferId buffer = lowered_.views[value].buffer;
        if (buffer != kNone && scores_.is_operand[buffer]) uses.by_forward_call |= is_forward;
        if (is_in_tiles && (buffer == kNone || !scores_.is_operand[buffer])) continue;
        (is_forward ? uses.by_forward_call : uses.by_backward_call) |= is_call;
        if (!is_forward) continue;
        if (uses.first_section == kNone) uses.first_section = section;
        uses.last_section = section;
      }
      section += is_forward && is_call ? 1 : 0;
    }
    const auto ends_epilogue = [](const Node* work) {
      return work->loop() == nullptr || reduces(*work->loop());
    };
    for (int node = count(graph_.nodes) - 1; node >= 0; --node) {
      const std::vector<int> arguments = arguments_of(node);
      const auto meets_others = [&](int value) { return uses_[value].with_others; };
      if (joint_.phases[node] > Phase::Checkpointed || viewed_by(node) != kNone ||
          std::ranges::any_of(work_[node], ends_epilogue) ||
          (arguments.size() < 2 && std::ranges::none_of(results_of(node), meets_others)))
        continue;
      for (const int value : arguments) uses_[costs_.bases[value]].with_others = true;
    }
    const std::vector visible(graph_.outputs.begin(),
                              graph_.outputs.begin() + graph_.visible_outputs);
    for_each_value(visible, [&](int value) { uses_[costs_.bases[value]].is_returned = true; });
    for (const int value : joint_.must_save) uses_[costs_.bases[value]].must_be_saved = true;
  }

  // Views of one tensor share autograd's version, so none of them can be saved if one is mutated.
  void find_overwritten_inputs() {
    std::set<int> storages;
    for (const AtenInput& input : graph_.inputs) {
      if (input.is_mutated) storages.insert(graph_.values[input.value].storage);
    }
    for (const AtenInput& input : graph_.inputs) {
      if (is_tensor(input.value) && storages.contains(graph_.values[input.value].storage))
        costs_.values[input.value].is_overwritten = true;
    }
  }

  // Marks the buffers whose contents can reach the backward's work.
  void find_relevant_buffers() {
    const Program& program = lowered_.program;
    for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
      if (!is_relevant(*node)) continue;
      for (const BufferId id : program.reads(*node)) is_relevant_[id] = true;
    }
  }

  [[nodiscard]] bool is_relevant(const Node& node) const {
    const int origin = node.origins[0];
    return (origin < count(graph_.nodes) &&
            costs_.nodes[origin].recompute == Recompute::Backward) ||
           std::ranges::any_of(node.writes(),
                               [&](BufferId id) -> bool { return is_relevant_[id]; });
  }

  // Picks a smaller form to save the value in, and returns the share of its bytes that this takes.
  double compress(int value, Partition::Saved& form) const {
    const AtenValue& traced = graph_.values[value];
    const View& view = lowered_.views[value];

    if (view.buffer == kNone || view.numel()->hint < kFewestElementsToCompress ||
        !view.is_dense() || graph_.depends_on_data(view.numel()))
      return 1;
    if (traced.dtype == DType::Bool) {
      // Triton IR cannot pack bits, so that would cost the whole epilogue.
      if (follows_user_kernel_[view.buffer]) return 1;
      form.in_bits = true;
      form.order = view.order();
      return 1.0 / 8;
    }
    const int64_t bound = lowered_.bounds[value];
    for (const DType type : {DType::I8, DType::I16, DType::I32}) {
      if (bound == 0 || bound - 1 > highest_of(type).integer()) continue;
      form.narrowed = type;
      return static_cast<double>(size_of(type)) / size_of(traced.dtype);
    }
    return 1;
  }

  void cost_value(int value) {
    ValueCost& cost = costs_.values[value];
    const Uses& uses = uses_[value];
    cost.form.value = value;
    cost.is_unwanted &= !uses.must_be_saved && is_tensor(value);
    if (!is_tensor(value) || costs_.bases[value] != value || cost.is_late) return;
    const bool is_held_anyway = cost.maker == kNone || uses.is_returned;
    const double share = is_held_anyway || uses.by_backward_call ? 1 : compress(value, cost.form);
    const double bytes = share * bytes_of_value(value);
    const bool is_stored = share == 1 && (is_held_anyway || has_call(cost.maker) ||
                                          uses.by_forward_call || uses.is_spread());
    cost.read_ns = bytes / target_of(value).bytes_per_ns;
    // A generated matmul may store what its epilogue makes of the result instead.
    const bool may_go = is_stored && !is_held_anyway && !uses.by_forward_call &&
                        !uses.with_others && !uses.is_spread() && may_take_epilogue(cost.maker);
    const double written = is_stored ? (may_go ? kShareOfFusedMatmuls : 0) : 1;
    cost.write_ns = written * cost.read_ns + (cost.maker == kNone ? 0 : kNsForEachSavedTensor);
    cost.held_bytes = is_held_anyway ? 0 : bytes;
  }

  // Accepts a small result of a reduction, whose sizes the forward's graph can name.
  [[nodiscard]] std::optional<Partition::Temporary> as_temporary(int node, const Loop& loop,
                                                                 BufferId id) const {
    const auto& temporaries = lowered_.temporaries[node];
    const auto found = std::ranges::find(temporaries, id);
    const Buffer& buffer = lowered_.program.buffers[id];
    const int first = graph_.nodes[node].results[0];
    if (found == temporaries.end() || !is_tensor(first) || buffer.updates != kNone ||
        8 * buffer.layout.numel()->hint > loop.points(loop.all_axes())->hint)
      return std::nullopt;
    Partition::Temporary temporary{
        node, static_cast<int>(found - temporaries.begin()), buffer.dtype, {}};
    const auto& model = graph_.values[first].layout.sizes;
    for (const Expr size : buffer.layout.sizes) {
      const auto dim = std::ranges::find(model, size);
      if (!size.constant() && dim == model.end()) return std::nullopt;
      temporary.sizes.push_back(size.constant().value_or(model.begin() - dim - 1));
    }
    return temporary;
  }

  // Returns false unless all that the backward needs of the loop can be kept.
  bool keep_temporaries(int node, const Loop& loop, NodeCost& cost) const {
    if (joint_.phases[node] != Phase::Forward) return false;
    std::vector<Partition::Temporary> kept;
    double bytes = 0;
    for (const BufferId id : loop.buffers_of(OpKind::Store)) {
      if (!is_relevant_[id]) continue;
      const auto temporary = as_temporary(node, loop, id);
      if (!temporary) return false;
      kept.push_back(*temporary);
      bytes += traffic_of(lowered_.program.buffers[id].layout, temporary->dtype);
    }
    extend(cost.temporaries, kept);
    cost.temporary_bytes += bytes;
    cost.again_ns +=
        2 * bytes / targets_.of(loop.device).bytes_per_ns + count(kept) * kNsForEachSavedTensor;
    return true;
  }

  void cost_loop(int node, const Loop& loop, NodeCost& cost) const {
    const Target& target = targets_.of(loop.device);
    if (!reduces(loop)) {
      for (const Op& op : loop.ops) {
        const double ops = info(op.kind).cost * static_cast<double>(loop.points(op.support)->hint);
        if (!op.is_access()) cost.again_ns += added_ns({.ops = ops}, target);
      }
    } else if (!keep_temporaries(node, loop, cost)) {
      cost.again_ns +=
          estimate_kernel(loop, lowered_.program.buffers, target).value_or(Estimate()).ns;
    }
  }

  void find_needs(int node, NodeCost& cost) {
    std::vector<BufferId> loaded;
    for (const Node* work : work_[node]) {
      if (is_relevant(*work)) extend(loaded, lowered_.program.reads(*work));
    }
    for (const int value : arguments_of(node)) {
      const int base = costs_.bases[value];
      const bool is_read = contains(loaded, lowered_.views[value].buffer);
      // An operator that is handed an input for a result that the backward drops may see any value.
      if (is_tensor(base) && (is_read || has_call(node) || !costs_.values[base].is_overwritten))
        cost.needs.push_back({base, is_read && !has_call(node)});
      if (joint_.phases[node] != Phase::Forward && (is_read || has_call(node)))
        costs_.values[base].form.is_saved_by_eager = true;
    }
  }

  void cost_node(int node) {
    NodeCost& cost = costs_.nodes[node];
    if (viewed_by(node) != kNone) return;
    find_needs(node, cost);
    if (cost.recompute != Recompute::Loops && cost.recompute != Recompute::Call) return;
    const auto results = results_of(node);
    if (std::ranges::any_of(results, [&](int value) { return uses_[value].must_be_saved; })) {
      cost.recompute = Recompute::Never;
      return;
    }
    // It runs once either way, or again because the user says so.
    if (joint_.phases[node] != Phase::Forward) return;
    for (const Node* work : work_[node]) {
      if (!is_relevant(*work) ||
          (gives_scores(node) && (work->call() != nullptr || !reduces(*work->loop()))))
        continue;
      if (work->loop() != nullptr) cost_loop(node, *work->loop(), cost);
      if (work->call() != nullptr) cost.again_ns += estimate(lowered_.program, *work, targets_).ns;
    }
    // A result that cannot stay in registers is stored, and loops then read it.
    for (const int value : results) {
      if (!is_tensor(value) || has_call(node)) continue;
      const double pass = bytes_of_value(value) / target_of(value).bytes_per_ns;
      if (uses_[value].by_backward_call) cost.again_ns += pass + target_of(value).launch_ns;
      // Each loop can instead compute a function of one tensor, and reads no more for it.
      const bool is_inlined = arguments_of(node).size() == 1 && !uses_[value].by_backward_call;
      if (uses_[value].is_spread() && !is_inlined) cost.again_ns += 2 * pass;
    }
  }

  const JointGraph& joint_;
  const AtenGraph& graph_;
  const Targets& targets_;
  const Lowered& lowered_;
  FormedScores scores_;
  std::vector<std::vector<const Node*>> work_;  // Indexed by node; the last is for outputs.
  std::vector<Uses> uses_;                      // Indexed by value.
  std::vector<bool> follows_user_kernel_;       // Indexed by buffer.
  // It marks the values that a checkpoint recomputes from a collective that it also repeats.
  std::vector<bool> follows_repeated_collective_;
  std::vector<bool> is_relevant_;  // Indexed by buffer.
  PartitionCosts costs_;
};

}  // namespace

PartitionCosts find_costs(const JointGraph& joint, const Lowered& lowered, const Targets& targets,
                          std::optional<bool> generates_attention) {
  return CostFinder(joint, lowered, targets, generates_attention).run();
}

}  // namespace fw
