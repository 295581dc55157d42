#include "schedule/products.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "schedule/dead_code.h"
#include "schedule/fusion.h"
#include "schedule/padding.h"
#include "schedule/product_calls.h"
#include "support/containers.h"
#include "tiling/product_cost.h"

namespace fw {
namespace {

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
  if (product.left.sizes.back() != product.right.sizes.end()[-2])
    return "it is not known that its sizes agree";
  return "";
}

// A product that is a loop for now.
struct Offer {
  Call call;
  Loop loop;
  bool is_generated_alone;
};

}  // namespace

Program schedule_products(Program program, const FusionSettings& fusion,
                          const ProductSettings& settings) {
  const Target& gpu = fusion.targets.gpu;
  std::vector<int> places;
  for (int place = 0; place < count(program.nodes); ++place) {
    const auto product = ProductCall::of(program.nodes[place]);
    if (!product) continue;
    std::string& reason = std::get<Call>(program.nodes[place].work).reason;
    reason = obstacle_to(*product, program, fusion.targets, settings);
    if (reason.empty()) places.push_back(place);
  }
  if (places.empty()) return program;
  pad_rows(program, places, settings.visible_outputs);

  std::map<BufferId, Offer> offers;  // By result.
  std::map<BufferId, double> times;
  for (const int place : places) {
    Node& node = program.nodes[place];
    const ProductCall product = ProductCall::of(node).value_or(ProductCall());
    Loop loop = product.as_loop(program.buffers);
    const Loop typical = canonical(with_sizes(loop, traced_size));
    const auto generated = estimate_kernel(typical, program.buffers, gpu);
    if (!generated) continue;
    const bool has_padded_result = !program.buffers[product.result.buffer].layout.is_dense();
    const double library = settings.generates == true || has_padded_result
                               ? HUGE_VAL
                               : library_product_ns(typical, program.buffers, gpu, generated->ns);
    times[product.result.buffer] = library;
    offers[product.result.buffer] = {*node.call(), loop, generated->ns < library};
    node.work = std::move(loop);
  }
  if (settings.fuses) program = remove_dead_code(fuse_products(std::move(program), fusion, times));

  for (Node& node : program.nodes) {
    const auto writes = node.writes();
    const auto offer = writes.empty() ? offers.end() : offers.find(writes[0]);
    if (offer == offers.end() || offer->second.is_generated_alone ||
        *node.loop() != offer->second.loop)
      continue;
    offer->second.call.reason = "nothing gains by fusing with it, and the library is as fast";
    node.work = std::move(offer->second.call);
  }
  return program;
}

}  // namespace fw
