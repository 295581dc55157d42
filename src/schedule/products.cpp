#include "schedule/products.h"

#include <cmath>
#include <utility>

#include "ir/canonical.h"
#include "schedule/dead_code.h"
#include "schedule/fusion.h"
#include "schedule/padding.h"
#include "schedule/product_calls.h"
#include "support/containers.h"
#include "support/error.h"
#include "tiling/product_cost.h"
#include "tiling/product_tiling.h"

namespace fw {
namespace {

// A copy also takes memory.
constexpr double kGainWorthACopy = 0.85;

constexpr int64_t kMostGrowth = 8;
// A product of so many terms takes about as long as its launch.
constexpr int64_t kFewTerms = int64_t{1} << 27;

// Empty if it can be generated.
std::string_view obstacle_to(const ProductCall& product, const Program& program,
                             const Targets& targets, const ProductSettings& settings) {
  const Buffer& result = program.buffers[product.result.buffer];
  const auto is_like_result = [&](const View& view) {
    const Buffer& buffer = program.buffers[view.buffer];
    return buffer.dtype == result.dtype && buffer.device == result.device;
  };
  if (result.device == kCpu) return "it runs on the CPU";
  if (settings.generates == false) return "an option forbids generating it";
  if (!targets.gpu.has_matrix_units()) return "the GPU is older than sm_80";
  if (result.dtype == DType::F32 && !settings.allows_tf32) return "TF32 is not allowed";
  if ((!is_half(result.dtype) && result.dtype != DType::F32) || !is_like_result(product.left) ||
      !is_like_result(product.right) || !is_like_result(product.addend.value_or(product.left)))
    return "no kernel is generated for its types";
  if (product.left.numel() == 0 || product.right.numel() == 0) return "it is empty";
  std::vector<Expr> sizes = product.left.sizes;
  sizes.back() = product.right.sizes.back();
  if (product.left.sizes.back() != product.right.sizes.end()[-2] || sizes != product.result.sizes)
    return "it is not known that its sizes agree";
  std::vector<Expr> symbols;
  collect_symbols(product.left.numel() * product.right.numel(), symbols);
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
  Scheduler(Program program, const FusionSettings& fusion, const ProductSettings& settings)
      : program_(std::move(program)), fusion_(fusion), settings_(settings) {}

  Program run() && {
    std::vector<int> places;
    for (int place = 0; place < count(program_.nodes); ++place) {
      const auto product = ProductCall::of(program_.nodes[place]);
      if (!product) continue;
      std::string& reason = std::get<Call>(program_.nodes[place].work).reason;
      reason = obstacle_to(*product, program_, fusion_.targets, settings_);
      if (reason.empty()) places.push_back(place);
    }
    if (places.empty()) return std::move(program_);
    pad_rows(program_, places, settings_.visible_outputs);
    for (Node& node : std::exchange(program_.nodes, {})) {
      const auto product = ProductCall::of(node);
      if (product && node.call()->reason.empty()) turn_into_loop(node, *product);
      if (node.mutates()) last_copies_.clear();
      program_.nodes.push_back(std::move(node));
    }
    if (settings_.fuses)
      program_ = remove_dead_code(fuse_products(std::move(program_), fusion_, library_ns_));
    for (Node& node : program_.nodes) give_back_if_alone(node);
    return std::move(program_);
  }

 private:
  [[nodiscard]] double time_of(const Loop& loop) const {
    const auto estimate = estimate_kernel(loop, program_.buffers, fusion_.targets.gpu);
    if (!estimate) bug("no tiling covers a plain product");
    return estimate->ns;
  }

  // Gives the product aligned copies of its factors, if they make it faster than `to_beat`.
  bool align_factors(ProductCall& product, const Node& node, double to_beat) {
    ProductCall aligned = product;
    std::vector<Node> copies;
    std::vector<std::pair<View, View>> made;
    double ns = 0;
    for (View* factor : {&aligned.left, &aligned.right}) {
      const auto is_its = [&](const auto& copy) {
        return copy.first == *factor || copy.first == turned(*factor);
      };
      if (const auto recent = std::ranges::find_if(last_copies_, is_its);
          recent != last_copies_.end()) {
        made.push_back(*recent);
        *factor = recent->first == *factor ? recent->second : turned(recent->second);
        continue;
      }
      auto copy = aligned_copy(*factor, program_.buffers);
      if (!copy) continue;
      ns += time_of(copy->first);
      *factor = made.emplace_back(*factor, copy->second).second;
      copies.push_back({std::move(copy->first), node.origins, node.waits});
    }
    last_copies_.clear();
    if (made.empty() || ns + time_of(aligned.as_loop(program_.buffers)) > kGainWorthACopy * to_beat)
      return false;
    extend(program_.nodes, copies);
    product = std::move(aligned);
    last_copies_ = std::move(made);
    return true;
  }

  void turn_into_loop(Node& node, ProductCall product) {
    const BufferId result = product.result.buffer;
    const Loop plain = product.as_loop(program_.buffers);
    const double generated = time_of(plain);
    double library = HUGE_VAL;
    // The library cannot give a padded result.
    if (settings_.generates != true && program_.buffers[result].layout.is_dense())
      library = library_product_ns(at_traced_sizes(plain), program_.buffers, fusion_.targets.gpu,
                                   generated);
    const bool is_aligned = align_factors(product, node, std::min(library, generated));
    library_ns_[result] = library;
    if (!is_aligned && library <= generated) calls_[result] = {*node.call(), plain};
    node.work = is_aligned ? product.as_loop(program_.buffers) : plain;
  }

  void give_back_if_alone(Node& node) {
    if (node.loop() == nullptr || node.loop()->ops.empty()) return;
    const auto found = calls_.find(node.loop()->ops.back().buffer);
    if (found == calls_.end() || *node.loop() != found->second.second) return;
    Call& call = found->second.first;
    call.reason = "nothing gains by fusing with it, and the library is as fast";
    node.work = std::move(call);
  }

  Program program_;
  const FusionSettings& fusion_;
  const ProductSettings& settings_;
  // Both by result. The second has those that the library runs best, and their plain loops.
  std::map<BufferId, double> library_ns_;
  std::map<BufferId, std::pair<Call, Loop>> calls_;
  std::vector<std::pair<View, View>> last_copies_;  // The next product may share a factor.
};

}  // namespace

Program schedule_products(Program program, const FusionSettings& fusion,
                          const ProductSettings& settings) {
  return Scheduler(std::move(program), fusion, settings).run();
}

std::vector<Expr> limits_of_products(const Program& program, const Target& gpu) {
  std::vector<Expr> limits;
  for (const Node& node : program.nodes) {
    if (!node.has_dot()) continue;
    const Expr terms = node.loop()->points(node.loop()->all_axes());
    const Expr room = std::max(kFewTerms, kMostGrowth * terms->hint) - terms;
    if (!is_nonnegative(room) && !contains(limits, room) &&
        !can_be_pipelined(at_traced_sizes(*node.loop()), program.buffers, gpu))
      limits.push_back(room);
  }
  return limits;
}

}  // namespace fw
