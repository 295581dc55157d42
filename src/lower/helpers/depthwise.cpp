#include <numeric>

#include "lower/helpers/convolution.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kFewTaps = 9;
constexpr int64_t kSomeTaps = 25;
constexpr int64_t kMostTaps = 64;

bool has_channels_inside(const View& image) { return image.strides[1] == 1; }

// oneDNN keeps a large window in registers, which a CPU's stencil does not. But for some layouts,
// for some types and for a weight's gradient, PyTorch has only a plain loop or first reorders.
bool suits_stencil(const Site& site, const Convolution& part) {
  const std::optional<bool> generates = site.lowering().settings().generates_products;
  const int64_t taps = part.taps()->number;
  if (!part.is_depthwise() || taps > kMostTaps) return false;
  if (generates) return *generates;
  if (!site.on_cpu()) return true;
  const bool is_image = part.weight.rank() == 4;
  const DType type = site.tensor(0).dtype;
  const bool has_library =
      type == DType::F32 || (is_half(type) && site.lowering().settings().has_avx512);
  return !has_library || part.computed == Convolution::Part::Weight ||
         contains(std::span(part.weight.sizes).subspan(2), part.taps()) ||
         taps <= (is_image && !has_channels_inside(part.image) ? kFewTaps : kSomeTaps);
}

}  // namespace

std::optional<Tensor> as_stencil(const Site& site, Convolution part) {
  if (!suits_stencil(site, part)) return std::nullopt;
  Lowering& lowering = site.lowering();
  const bool is_backward = site.name().find("backward") != std::string::npos;
  const Tensor image = site.tensor(is_backward ? 1 : 0);
  const Tensor weight = site.tensor(is_backward ? 2 : 1);
  // Vectors lie along the image's innermost dimension, so the others follow its order.
  if (const Tensor gradient = site.tensor(0);
      has_channels_inside(gradient) != has_channels_inside(image)) {
    (site.flag(7) ? part.image : part.features) =
        lowering.copy(gradient, gradient.dtype, Layout::dense(gradient.sizes, image.order()));
  }
  const bool is_weight = part.computed == Convolution::Part::Weight;
  const AtenValue& traced = site.result(part.place);
  const Tensor result = lowering.allocate(
      traced.dtype, traced.device,
      is_weight ? site.layout_for(1) : Layout::dense(traced.layout.sizes, image.order()));
  if (!is_weight && has_channels_inside(image) && image.sizes[1] != 1) {
    std::vector<int> order(weight.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.end());
    part.weight = lowering.copy(weight, weight.dtype, Layout::dense(weight.sizes, order));
  }
  part.result() = result;
  lowering.add_loop(part.as_stencil(lowering.buffers()));
  return result;
}

}  // namespace fw
