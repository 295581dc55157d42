#include "partition/prices.h"

#include <cmath>
#include <numeric>
#include <set>

#include "lower/lower.h"
#include "schedule/timeline.h"
#include "support/containers.h"
#include "tiling/library_cost.h"
#include "tiling/plan.h"

namespace fw {
namespace {

using Phase = JointGraph::Phase;
using Freedom = NodePrice::Freedom;

// For allocating a tensor and handing it through autograd.
constexpr double kNsForEachSavedTensor = 300;
// Part of a fused operator's arithmetic hides behind the traffic of its kernel.
constexpr double kExposedShareOfOps = 0.5;
constexpr int64_t kFewestElementsToCompress = 1024;

bool reduces(const Loop& loop) {
  return std::ranges::any_of(loop.ops,
                             [](const Op& op) { return op.folds_axes() || op.is_scatter(); });
}

// How a value is used.
struct Uses {
  bool by_forward_call = false;
  bool by_backward_call = false;
  bool is_returned = false;
  bool must_be_saved = false;
  // Calls cut the forward into stretches, and loops in different ones do not fuse.
  int first_stretch = kNone;
  int last_stretch = kNone;

  [[nodiscard]] bool is_spread() const { return first_stretch != last_stretch; }
};

// By buffer: whether only pointwise operators lie between it and a user's kernel.
std::vector<bool> following_user_kernels(const Program& program,
                                         const std::vector<std::vector<const Node*>>& by_operator) {
  std::vector<bool> follows(program.buffers.size());
  const auto reads_one = [&](const Op& op) { return op.is(OpKind::Load) && follows[op.buffer]; };
  const auto does = [&](const Node* node) {
    if (node->call() != nullptr) return node->call()->role == Call::Role::User;
    return std::ranges::none_of(node->loop()->ops, &Op::folds_axes) &&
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

class Pricer {
 public:
  Pricer(const JointGraph& joint, const Targets& targets, bool draws_as_eager)
      : joint_(joint),
        graph_(joint.graph),
        targets_(targets),
        lowered_(lower_to_loops(graph_, {draws_as_eager, std::vector<bool>(graph_.bodies.size())})),
        work_(graph_.nodes.size() + 1),
        uses_(graph_.values.size()),
        follows_repeated_collective_(graph_.values.size()),
        is_relevant_(lowered_.program.buffers.size()) {
    for (const Node& node : lowered_.program.nodes) work_[node.origins[0]].push_back(&node);
    follows_user_kernel_ = following_user_kernels(lowered_.program, work_);
    prices_.bases.resize(graph_.values.size());
    std::iota(prices_.bases.begin(), prices_.bases.end(), 0);
    prices_.values.resize(graph_.values.size());
    prices_.nodes.resize(graph_.nodes.size());
  }

  Prices run() && {
    for (const int value : joint_.tangents) prices_.values[value].is_late = true;
    for (int node = 0; node < count(graph_.nodes); ++node) classify(node);
    find_uses();
    find_overwritten_inputs();
    find_relevant_buffers();
    double most_held = 0;
    for (int value = 0; value < count(graph_.values); ++value) {
      price_value(value);
      if (prices_.values[value].held_bytes <= most_held) continue;
      most_held = prices_.values[value].held_bytes;
      prices_.bytes_per_ns = target_of(value).bytes_per_ns;
    }
    for (int node = 0; node < count(graph_.nodes); ++node) price_node(node);
    for (const Node& node : lowered_.program.nodes) {
      if (node.call() != nullptr && node.call()->role != Call::Role::Service)
        prices_.call_ns += node_ns(lowered_.program, node, targets_);
    }
    return std::move(prices_);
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
             return work->call() != nullptr && work->call()->role != Call::Role::Service;
           });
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

  // The argument that all its results are views of, or kNone.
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
      return follows_repeated_collective_[prices_.bases[value]];
    });
  }

  [[nodiscard]] Freedom freedom_of(int node) const {
    const AtenNode& traced = graph_.nodes[node];
    const Phase phase = joint_.phases[node];
    const auto is_late = [&](int value) { return prices_.values[prices_.bases[value]].is_late; };
    if (phase == Phase::Backward || std::ranges::any_of(arguments_of(node), is_late))
      return Freedom::Backward;
    if (viewed_by(node) != kNone) return Freedom::View;
    // If costs had a say in whether that collective runs again, ranks could disagree.
    if (phase != Phase::Checkpointed && needs_repeated_collective(node))
      return phase == Phase::Either ? Freedom::Backward : Freedom::Never;
    const bool has_effect =
        traced.effect != Call::Effect::None || traced.hazard == Call::Hazard::MayCommunicate;
    if (phase == Phase::Either && (has_effect || has_call(node))) return Freedom::Backward;
    if (traced.is_service || traced.effect == Call::Effect::Mutates) return Freedom::Never;
    if (phase == Phase::Checkpointed) return Freedom::Loops;
    // A second run would give its sizes symbols of their own.
    const auto has_new_sizes = [&](int value) {
      return std::ranges::any_of(graph_.values[value].layout.sizes,
                                 [&](Expr size) { return graph_.depends_on_data(size); });
    };
    if (has_effect || (has_call(node) && std::ranges::any_of(results_of(node), has_new_sizes)))
      return Freedom::Never;
    return has_call(node) ? Freedom::Call : Freedom::Loops;
  }

  void classify(int node) {
    const Freedom freedom = prices_.nodes[node].freedom = freedom_of(node);
    const int viewed = viewed_by(node);
    const bool follows = joint_.phases[node] == Phase::Checkpointed &&
                         (graph_.nodes[node].collective || needs_repeated_collective(node));
    for (const int value : results_of(node)) {
      follows_repeated_collective_[value] = follows && !contains(joint_.must_save, value);
      if (viewed != kNone) prices_.bases[value] = prices_.bases[viewed];
      prices_.values[value].maker = node;
      prices_.values[value].is_late = freedom == Freedom::Backward;
      prices_.values[value].is_unwanted = joint_.phases[node] == Phase::Checkpointed;
    }
    if (graph_.nodes[node].effect == Call::Effect::Mutates &&
        joint_.phases[node] != Phase::Backward && !arguments_of(node).empty())
      prices_.values[prices_.bases[arguments_of(node)[0]]].is_overwritten = true;
  }

  void find_uses() {
    int stretch = 0;
    for (int node = 0; node < count(graph_.nodes); ++node) {
      if (viewed_by(node) != kNone) continue;
      const bool is_forward = joint_.phases[node] <= Phase::Checkpointed;
      const bool is_call = has_call(node);
      for (const int value : arguments_of(node)) {
        Uses& uses = uses_[prices_.bases[value]];
        (is_forward ? uses.by_forward_call : uses.by_backward_call) |= is_call;
        if (!is_forward) continue;
        if (uses.first_stretch == kNone) uses.first_stretch = stretch;
        uses.last_stretch = stretch;
      }
      stretch += is_forward && is_call ? 1 : 0;
    }
    const std::vector visible(graph_.outputs.begin(),
                              graph_.outputs.begin() + graph_.visible_outputs);
    for_each_value(visible, [&](int value) { uses_[prices_.bases[value]].is_returned = true; });
    for (const int value : joint_.must_save) uses_[prices_.bases[value]].must_be_saved = true;
  }

  // Views of one tensor share autograd's version, so none of them can be saved if one is mutated.
  void find_overwritten_inputs() {
    std::set<int> storages;
    for (const AtenInput& input : graph_.inputs) {
      if (input.is_mutated) storages.insert(graph_.values[input.value].storage);
    }
    for (const AtenInput& input : graph_.inputs) {
      if (is_tensor(input.value) && storages.contains(graph_.values[input.value].storage))
        prices_.values[input.value].is_overwritten = true;
    }
  }

  // Those whose contents can reach the backward's work.
  void find_relevant_buffers() {
    const Program& program = lowered_.program;
    for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
      if (!is_relevant(*node)) continue;
      for (const BufferId id : program.reads(*node)) is_relevant_[id] = true;
    }
  }

  [[nodiscard]] bool is_relevant(const Node& node) const {
    const int origin = node.origins[0];
    return (origin < count(graph_.nodes) && prices_.nodes[origin].freedom == Freedom::Backward) ||
           std::ranges::any_of(node.writes(),
                               [&](BufferId id) -> bool { return is_relevant_[id]; });
  }

  // Returns the share of its bytes that it then takes.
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

  void price_value(int value) {
    ValuePrice& price = prices_.values[value];
    const Uses& uses = uses_[value];
    price.form.value = value;
    price.is_unwanted &= !uses.must_be_saved && is_tensor(value);
    if (!is_tensor(value) || prices_.bases[value] != value || price.is_late) return;
    const bool is_held_anyway = price.maker == kNone || uses.is_returned;
    const double share = is_held_anyway || uses.by_backward_call ? 1 : compress(value, price.form);
    const double bytes = share * bytes_of_value(value);
    const bool is_stored = share == 1 && (is_held_anyway || has_call(price.maker) ||
                                          uses.by_forward_call || uses.is_spread());
    price.read_ns = bytes / target_of(value).bytes_per_ns;
    price.write_ns =
        (is_stored ? 0 : price.read_ns) + (price.maker == kNone ? 0 : kNsForEachSavedTensor);
    price.held_bytes = is_held_anyway ? 0 : bytes;
  }

  // A small result of a reduction, whose sizes the forward's graph can name.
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
  bool keep_temporaries(int node, const Loop& loop, NodePrice& price) const {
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
    extend(price.temporaries, kept);
    price.temporary_bytes += bytes;
    price.again_ns +=
        2 * bytes / targets_.of(loop.device).bytes_per_ns + count(kept) * kNsForEachSavedTensor;
    return true;
  }

  void price_loop(int node, const Loop& loop, NodePrice& price) const {
    const Target& target = targets_.of(loop.device);
    if (!reduces(loop)) {
      for (const Op& op : loop.ops) {
        const double ops = info(op.kind).cost * static_cast<double>(loop.points(op.support)->hint);
        if (!op.is_access()) price.again_ns += kExposedShareOfOps * ops / target.ops_per_ns;
      }
    } else if (!keep_temporaries(node, loop, price)) {
      price.again_ns +=
          estimate_kernel(loop, lowered_.program.buffers, target).value_or(Estimate()).ns;
    }
  }

  void find_needs(int node, NodePrice& price) {
    std::vector<BufferId> loaded;
    for (const Node* work : work_[node]) {
      if (is_relevant(*work)) extend(loaded, lowered_.program.reads(*work));
    }
    for (const int value : arguments_of(node)) {
      const int base = prices_.bases[value];
      const bool is_read = contains(loaded, lowered_.views[value].buffer);
      // An operator that is handed an input for a result that the backward drops may see any value.
      if (is_tensor(base) && (is_read || has_call(node) || !prices_.values[base].is_overwritten))
        price.needs.push_back({base, is_read && !has_call(node)});
      if (joint_.phases[node] != Phase::Forward && (is_read || has_call(node)))
        prices_.values[base].form.is_saved_by_eager = true;
    }
  }

  void price_node(int node) {
    NodePrice& price = prices_.nodes[node];
    if (viewed_by(node) != kNone) return;
    find_needs(node, price);
    if (price.freedom != Freedom::Loops && price.freedom != Freedom::Call) return;
    const auto results = results_of(node);
    if (std::ranges::any_of(results, [&](int value) { return uses_[value].must_be_saved; })) {
      price.freedom = Freedom::Never;
      return;
    }
    // It runs once either way, or again because the user says so.
    if (joint_.phases[node] != Phase::Forward) return;
    for (const Node* work : work_[node]) {
      if (!is_relevant(*work)) continue;
      if (work->loop() != nullptr) price_loop(node, *work->loop(), price);
      if (work->call() != nullptr) price.again_ns += node_ns(lowered_.program, *work, targets_);
    }
    // A result that cannot stay in registers is stored, and loops then read it.
    for (const int value : results) {
      if (!is_tensor(value) || has_call(node)) continue;
      const double pass = bytes_of_value(value) / target_of(value).bytes_per_ns;
      if (uses_[value].by_backward_call) price.again_ns += pass + target_of(value).launch_ns;
      if (uses_[value].is_spread()) price.again_ns += 2 * pass;
    }
  }

  const JointGraph& joint_;
  const AtenGraph& graph_;
  const Targets& targets_;
  Lowered lowered_;
  std::vector<std::vector<const Node*>> work_;  // By node of the graph, and for its outputs.
  std::vector<Uses> uses_;                      // By value.
  std::vector<bool> follows_user_kernel_;       // By buffer.
  // By value: a checkpoint computes it again from a collective that it also repeats.
  std::vector<bool> follows_repeated_collective_;
  std::vector<bool> is_relevant_;  // By buffer.
  Prices prices_;
};

}  // namespace

Prices find_prices(const JointGraph& joint, const Targets& targets, bool draws_as_eager) {
  return Pricer(joint, targets, draws_as_eager).run();
}

}  // namespace fw
