#include "tiling/estimate.h"

#include <algorithm>
#include <cmath>

namespace fw {
namespace {

// Of the matrix units' peak, over products, convolutions and attention of usual sizes.
constexpr double kShareThatLibrariesReach = 0.476;
// A guess, for the types that only PyTorch handles.
constexpr int kBytesOfOpaqueElement = 8;

// A product of matrices with a, b and c elements takes 2 * sqrt(a * b * c) operations. A
// convolution takes at least that.
double operations_of(const std::string& name, std::vector<Layout> tensors, const SizeOf& value_of) {
  const auto size = [&](Expr e) { return static_cast<double>(value_of(e)); };
  const auto elements = [&](const Layout& layout) { return elements_of(layout, value_of); };
  if (tensors.size() < 3 || tensors[1].rank() < 2) return 0;
  if (name.find("attention") != std::string::npos)
    return 4 * elements(tensors[0]) * size(tensors[1].sizes.end()[-2]);
  const double batch = name.find("bmm") != std::string::npos ? size(tensors[1].sizes[0]) : 1;
  std::ranges::sort(tensors, std::greater<>(), elements);
  return 2 * std::sqrt(elements(tensors[0]) * elements(tensors[1]) * elements(tensors[2]) /
                       std::max(batch, 1.0));
}

}  // namespace

double elements_of(const Layout& layout, const SizeOf& value_of) {
  double elements = 1;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (layout.strides[dim] != 0) elements *= static_cast<double>(value_of(layout.sizes[dim]));
  }
  return elements;
}

double traffic_of(const Layout& layout, DType dtype, const SizeOf& value_of) {
  return elements_of(layout, value_of) *
         (is_native(dtype) ? size_of(dtype) : kBytesOfOpaqueElement);
}

double call_ns(const Call& call, const std::vector<Buffer>& buffers, const Target& target,
               const SizeOf& value_of) {
  double bytes = 0;
  std::vector<Layout> tensors;
  for (const auto* arguments : {&call.arguments, &call.results}) {
    for_each_leaf(*arguments, [&](const Argument& leaf) {
      if (!leaf.is(Argument::Kind::Tensor)) return;
      bytes += traffic_of(leaf.view, buffers[leaf.view.buffer].dtype, value_of);
      tensors.push_back(leaf.view);
    });
  }
  const double traffic_ns = bytes / target.bytes_per_ns;
  if (call.role != Call::Role::Library) return traffic_ns;
  const double rate =
      target.is_gpu ? kShareThatLibrariesReach * target.mma_ops_per_ns : 2 * target.ops_per_ns;
  return std::max(traffic_ns, operations_of(call.name, std::move(tensors), value_of) / rate);
}

}  // namespace fw
