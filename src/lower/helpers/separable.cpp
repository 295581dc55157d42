#include "lower/helpers/separable.h"

#include <numeric>

namespace fw {

std::vector<int> separable_order(const std::vector<Expr>& from, const std::vector<Expr>& to,
                                 const std::vector<int>& dims) {
  std::vector<int> order = dims;
  const auto turn = [&](int dim) {
    const bool grows = to[dim]->hint > from[dim]->hint;
    return std::pair(grows, grows ? -dim : dim);
  };
  std::ranges::sort(order, {}, turn);
  return order;
}

Tensor between_passes(const Site& site, const Tensor& source, DType type, std::vector<Expr> sizes) {
  const Layout result = site.layout_for(0);
  // A tensor with few elements says little about its order.
  const bool follows_source = source.is_dense() && source.numel()->hint > result.numel()->hint;
  return site.lowering().allocate(
      type, site.device(),
      Layout::dense(std::move(sizes), follows_source ? source.order() : result.order()));
}

Tensor separably(const Site& site, const Tensor& source, const std::vector<int>& dims, DType type,
                 const PassAlong& pass) {
  const std::vector<Expr>& sizes = site.result().layout.sizes;
  Tensor from = source;
  for (const int dim : separable_order(source.sizes, sizes, dims)) {
    const Site::Element element = pass(from, dim);
    Tensor to = between_passes(site, source, type, with(from.sizes, dim, sizes[dim]));
    site.fill(to, element);
    from = std::move(to);
  }
  return from;
}

void give_copy(const Site& site, const Tensor& tensor) {
  site.compute([&](Body& body, const Position& at) { return body.load(tensor, at); });
}

std::vector<int> last_dims(const Tensor& tensor, int how_many) {
  std::vector<int> dims(how_many);
  std::iota(dims.begin(), dims.end(), tensor.rank() - how_many);
  return dims;
}

}  // namespace fw
