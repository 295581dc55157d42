#include "schedule/matmul/matmuls.h"

#include <cmath>
#include <utility>

#include "ir/canonical.h"
#include "ir/gemm.h"
#include "ir/groups.h"
#include "schedule/dead_code.h"
#include "schedule/fusion/fusion.h"
#include "schedule/matmul/given_back.h"
#include "schedule/matmul/padding.h"
#include "schedule/matmul/summaries.h"
#include "support/containers.h"
#include "support/error.h"
#include "tiling/estimate.h"
#include "tiling/library_cost.h"
#include "tiling/matmul/obstacles.h"
#include "tiling/matmul/planner.h"

namespace fw {
namespace {

// A copy also takes memory, so it must bring the time down to this share.
constexpr double kGainWorthACopy = 0.85;

// With aligned rows a library has, as a rule, a kernel that is a little better than ours.
constexpr double kLibraryMargin = 0.98;
// Our convolutions' estimates are not fitted, and each kernel adds to the first call.
constexpr double kMarginOfConvolution = 0.87;
// For a few rows, a CPU's BLAS packs the large operand or keeps to one thread. Only with AVX-512
// does it have better kernels for halves.
constexpr double kSlowdownOfFewRows = 2.5;
// A result with so many times fewer elements than the right operand is cheap to store.
constexpr int64_t kSmallResult = 8;
constexpr int64_t kMostGrowth = 8;
// A matmul with this M * N * K takes about as long as its launch.
constexpr int64_t kFewTerms = int64_t{1} << 27;

constexpr std::string_view kNeedsMasks =
    "its windows need masks, and the library is faster with those";

Expr operand_elements(const Gemm& matmul) { return matmul.left.numel() * matmul.right.numel(); }
Expr operand_elements(const Convolution& convolution) { return convolution.image.numel(); }

// Says why a matmul or a convolution stays a call in any case. The text is empty if it may be
// generated.
template <class Product>
std::string_view obstacle_to(const Product& product, const Program& program, const Targets& targets,
                             const MatmulSettings& settings) {
  if (settings.generates == false) return "an option forbids generating it";
  if (const auto obstacle = obstacle_to(product, program.buffers, targets.gpu); !obstacle.empty())
    return obstacle;
  std::vector<Expr> symbols;
  collect_symbols(operand_elements(product), symbols);
  const auto known = symbols.empty() ? symbols : symbols_bound_by(program.inputs);
  const auto is_typical = [&](Expr symbol) {
    return settings.trusts_traced_sizes && contains(known, symbol);
  };
  if (!settings.generates.has_value() && !std::ranges::all_of(symbols, is_typical))
    return "its sizes may be far from the traced ones";
  return "";
}

View turned(View matrix) {
  for (auto* numbers : {&matrix.sizes, &matrix.strides})
    std::swap(numbers->back(), numbers->end()[-2]);
  return matrix;
}

class Scheduler {
 public:
  Scheduler(Program program, const FusionSettings& fusion, const MatmulSettings& settings)
      : program_(std::move(program)), fusion_(fusion), settings_(settings) {}

  Program run() && {
    if (settings_.fuses) summarise();
    std::vector<int> positions;
    bool has_any = false;
    for (int position = 0; position < count(program_.nodes); ++position) {
      has_any |= may_generate_convolution(program_.nodes[position]);
      const auto matmul = Gemm::of_any_kind(program_.nodes[position].call());
      if (!matmul) continue;
      std::string& reason = std::get<Call>(program_.nodes[position].work).reason;
      reason = obstacle_to(*matmul, program_, fusion_.targets, settings_);
      has_any |= reason.empty();
      if (reason.empty() && !is_on_cpu(*matmul) && matmul->is_plain())
        positions.push_back(position);
    }
    if (!has_any) return std::move(program_);
    pad_rows(program_, positions, settings_.visible_outputs);
    for (Node& node : std::exchange(program_.nodes, {})) {
      const auto matmul = Gemm::of_any_kind(node.call());
      if (matmul && node.call()->reason.empty()) turn_into_loop(node, *matmul);
      if (node.is<ConvolutionCall>() && node.call()->reason.empty()) turn_into_loops(node);
      if (node.mutates()) last_copies_.clear();
      program_.nodes.push_back(std::move(node));
    }
    if (settings_.fuses)
      program_ =
          remove_dead_code(fuse_matmuls(std::move(program_), fusion_, library_ns_, refusals_));
    for (Node& node : program_.nodes) give_back_if_alone(node);
    supply_unread_arguments(program_);
    rejoin_gradients(program_);
    return std::move(program_);
  }

 private:
  void summarise() {
    const std::vector<bool> escaping = program_.escaping();
    const std::vector<bool> tied = program_.tied_buffers();
    std::vector<bool> is_gathered(program_.buffers.size());
    for (const Node& node : program_.nodes) {
      if (node.loop() == nullptr) continue;
      for (const Op& op : node.loop()->ops) {
        if (op.is(OpKind::Load) && op.index->has_indirect) is_gathered[op.buffer] = true;
      }
    }
    bool has_changed = false;
    for (int position = count(program_.nodes) - 1; position >= 0; --position) {
      const auto matmul = Gemm::of(program_.nodes[position].call());
      if (!matmul || is_on_cpu(*matmul) || escaping[matmul->result.buffer] ||
          tied[matmul->result.buffer] ||
          !obstacle_to(*matmul, program_, fusion_.targets, settings_).empty())
        continue;
      if (matmul->result.numel()->hint >= matmul->right.numel()->hint / kSmallResult &&
          is_gathered[matmul->result.buffer])
        has_changed |=
            summarise_matmul(program_, position, fusion_.targets.gpu, settings_.generates == true);
    }
    if (has_changed) program_ = remove_dead_code(fuse(std::move(program_), fusion_));
  }

  [[nodiscard]] bool is_on_cpu(const Gemm& matmul) const {
    return program_.buffers[matmul.result.buffer].device == kCpu;
  }

  [[nodiscard]] Plan plan_of(const Loop& loop) const {
    auto plan =
        plan_kernel(at_traced_sizes(loop), program_.buffers, fusion_.targets.of(loop.device));
    if (!plan) bug("no tiling covers a plain matmul");
    return std::move(*plan);
  }
  [[nodiscard]] double time_of(const Loop& loop) const { return plan_of(loop).estimate.ns; }

  // Gives the matmul aligned copies of its operands, if they make it faster than `to_beat`.
  bool align_operands(Gemm& matmul, const Node& node, double to_beat) {
    Gemm aligned = matmul;
    std::vector<Node> copies;
    std::vector<std::pair<View, View>> made;
    double ns = 0;
    for (View* operand : {&aligned.left, &aligned.right}) {
      const auto is_its = [&](const auto& copy) {
        return copy.first == *operand || copy.first == turned(*operand);
      };
      if (const auto recent = std::ranges::find_if(last_copies_, is_its);
          recent != last_copies_.end()) {
        made.push_back(*recent);
        *operand = recent->first == *operand ? recent->second : turned(recent->second);
        continue;
      }
      auto copy = aligned_copy(*operand, program_.buffers);
      if (!copy) continue;
      ns += time_of(copy->first);
      *operand = made.emplace_back(*operand, copy->second).second;
      copies.push_back({std::move(copy->first), node.origins, node.waits});
    }
    last_copies_.clear();
    if (made.empty() || ns + time_of(aligned.as_loop(program_.buffers)) > kGainWorthACopy * to_beat)
      return false;
    extend(program_.nodes, copies);
    matmul = std::move(aligned);
    last_copies_ = std::move(made);
    return true;
  }

  // Gives the call's estimate, in the terms of a loop's. `plan` is that of its `plain` loop.
  [[nodiscard]] double time_to_beat(const Node& call, const Gemm& matmul, const Loop& plain,
                                    const Plan& plan) const {
    const double generated = plan.estimate.ns;
    // The library cannot give a result that we have padded.
    const bool is_padded =
        matmul.is_plain() && !program_.buffers[matmul.result.buffer].layout.is_dense();
    if (settings_.generates == true || is_padded) return HUGE_VAL;
    if (plain.device == kCpu) {
      const bool is_slow =
          plain.ops.back().dtype == DType::F32 || fusion_.targets.cpu.vector_bytes < 64;
      const double slowdown = is_slow ? kSlowdownOfFewRows : 1;
      return slowdown * estimate(program_, call, fusion_.targets.cpu).ns;
    }
    if (plain.dot_axes() == 0) return generated;
    const DType type = program_.buffers[matmul.left.buffer].dtype;
    const bool suits = matmul.ends ? has_grouped_kernel(type, fusion_.targets.gpu)
                                   : !matmul.is_plain() || suits_library(plain);
    return library_time(call, suits && !as<MatmulTiling>(plan.tiling)->is_streamed(), generated);
  }

  // Where the call `suits` it, a GPU's library is taken to beat the `generated` time.
  [[nodiscard]] double library_time(const Node& call, bool suits, double generated) const {
    // A loop's estimate counts a trip to memory that launches in a row mostly hide.
    const Target& gpu = fusion_.targets.gpu;
    const double library = estimate(program_, call, gpu).ns + gpu.latency_ns;
    return suits ? std::min(library, kLibraryMargin * generated) : library;
  }

  void turn_into_loop(Node& node, Gemm matmul) {
    const BufferId result = matmul.result.buffer;
    const Loop plain = matmul.as_loop(program_.buffers);
    const Plan plan = plan_of(plain);
    const double generated = plan.estimate.ns;
    const double library = time_to_beat(node, matmul, plain, plan);
    const bool is_aligned = !is_on_cpu(matmul) && matmul.is_plain() &&
                            align_operands(matmul, node, std::min(library, generated));
    if (matmul.ends && !contains(checked_ends_, *matmul.ends)) {
      checked_ends_.push_back(*matmul.ends);
      program_.nodes.push_back(
          {check_of_groups(*matmul.ends, plain.device), node.origins, node.waits});
    }
    library_ns_[result] = library;
    if (!is_aligned && library <= generated) calls_[result] = {*node.call(), plain};
    node.work = is_aligned ? matmul.as_loop(program_.buffers) : plain;
  }

  // Gives a convolution that stays a call in any case its reason.
  bool may_generate_convolution(Node& node) {
    if (!node.is<ConvolutionCall>()) return false;
    std::string& reason = std::get<Call>(node.work).reason;
    const auto parts = Convolution::of(node.call());
    reason = parts.empty() ? "no kernel is generated for its arguments"
                           : obstacle_to(parts[0], program_, fusion_.targets, settings_);
    if (reason.empty() && std::ranges::none_of(parts, [&](const Convolution& part) {
          return is_worth_trying(part, part.as_matmul(program_.buffers));
        }))
      reason = kNeedsMasks;
    return reason.empty();
  }

  [[nodiscard]] bool is_worth_trying(const Convolution& part, const Loop& loop) const {
    return settings_.generates == true || has_plain_kernel(part) ||
           std::ranges::none_of(loop.ops, [](const Op& op) { return op.is(OpKind::Test); });
  }

  // Each gradient of a backward gets a node of its own. The last takes the place of `node`.
  void turn_into_loops(Node& node) {
    const Call whole = *node.call();
    const auto parts = Convolution::of(&whole);
    for (const Convolution& part : parts) {
      node.work = parts.size() == 1 ? whole : with_result(whole, 1 - part.place, {});
      const Loop plain = part.as_matmul(program_.buffers);
      if (is_worth_trying(part, plain)) {
        const double generated = time_of(plain);
        const double library =
            settings_.generates == true
                ? HUGE_VAL
                : kMarginOfConvolution * library_time(node, suits_library(part), generated);
        library_ns_[part.result().buffer] = library;
        if (library <= generated) calls_[part.result().buffer] = {*node.call(), plain};
        node.work = plain;
      } else {
        std::get<Call>(node.work).reason = kNeedsMasks;
      }
      if (&part != &parts.back()) program_.nodes.push_back({node.work, node.origins, node.waits});
    }
  }

  void give_back_if_alone(Node& node) {
    if (node.loop() == nullptr || node.loop()->ops.empty()) return;
    const auto found = calls_.find(node.loop()->ops.back().buffer);
    if (found == calls_.end() || *node.loop() != found->second.second) return;
    Call& call = found->second.first;
    call.reason = "the library is as fast, and ";
    const auto refused = refusals_.find(found->first);
    if (refused == refusals_.end()) {
      call.reason += settings_.fuses ? "no loop is next to it" : "an option forbids fusing it";
    } else {
      const auto& [origin, refusal] = refused->second;
      call.reason += cat("it stays apart from ",
                         origin == kNone ? "its neighbour" : program_.origins[origin].op, ": ",
                         describe(refusal));
    }
    node.work = std::move(call);
  }

  Program program_;
  const FusionSettings& fusion_;
  const MatmulSettings& settings_;
  // Both are keyed by result. `calls_` has the matmuls that the library runs best, and their loops.
  std::map<BufferId, double> library_ns_;
  std::map<BufferId, std::pair<Call, Loop>> calls_;
  std::map<BufferId, RefusedNeighbour> refusals_;   // The key is the result.
  std::vector<std::pair<View, View>> last_copies_;  // The next matmul may share an operand.
  std::vector<View> checked_ends_;
};

}  // namespace

Program schedule_matmuls(Program program, const FusionSettings& fusion,
                         const MatmulSettings& settings) {
  return Scheduler(std::move(program), fusion, settings).run();
}

std::vector<Expr> limits_of_matmuls(const Program& program, const Target& gpu) {
  std::vector<Expr> limits;
  for (const Node& node : program.nodes) {
    if (!node.has_dot() || node.is_tile_program()) continue;
    const Expr terms = node.loop()->points(node.loop()->all_axes());
    const Expr room = std::max(kFewTerms, kMostGrowth * terms->hint) - terms;
    if (!is_nonnegative(room) && !contains(limits, room) &&
        !can_be_warp_specialized(at_traced_sizes(*node.loop()), program.buffers, gpu))
      limits.push_back(room);
  }
  return limits;
}

}  // namespace fw
