#include "lower/helpers/convolution.h"

#include <numeric>

namespace fw {

Layout channels_last(const std::vector<Expr>& sizes) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return Layout::dense(sizes, order);
}

std::vector<Expr> with_a_row(std::vector<Expr> sizes) {
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 2, 1);
  return sizes;
}

Tensor in_channels_last(const Site& site, const View& view) {
  const Tensor given{view, site.lowering().buffer(view.buffer).dtype, site.device()};
  const Layout wanted = channels_last(view.sizes);
  return view.addresses_like(wanted) ? given : site.lowering().copy(given, given.dtype, wanted);
}

}  // namespace fw
