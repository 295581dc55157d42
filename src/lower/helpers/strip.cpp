#include "lower/helpers/strip.h"

#include "support/containers.h"

namespace fw {
namespace {

Expr wrapped(Expr position, Expr size) { return position + size * min(max(-position, 0), 1); }

Expr bound(const Site& site, int arg, Expr size, Expr missing) {
  if (!site.has(arg)) return missing;
  // Python's open ends are the extremes of int64, which no arithmetic may touch.
  const Range range = site.size(arg)->range;
  if (range.low >= Range::kUnbounded) return size;
  if (range.high <= -Range::kUnbounded) return 0;
  return min(max(wrapped(site.size(arg), size), 0), size);
}

}  // namespace

Strip Strip::of_slice(const Site& site, int arg, const std::vector<Expr>& sizes) {
  const int dim = site.dim(arg, count(sizes));
  const Expr start = bound(site, arg + 1, sizes[dim], 0);
  const Expr end = bound(site, arg + 2, sizes[dim], sizes[dim]);
  const Expr step = site.size(arg + 3);
  return {dim, start, ceil_div(max(end - start, 0), step), step};
}

Strip Strip::of_select(const Site& site, int arg, const std::vector<Expr>& sizes) {
  const int dim = site.dim(arg, count(sizes));
  Expr position = wrapped(site.size(arg + 1), sizes[dim]);
  if (site.lowering().depends_on_data(position + sizes[dim]) &&
      !is_in_range(position, sizes[dim])) {
    site.lowering().check_sizes(HostFunction::CheckPosition, position, sizes[dim]);
  }
  return {dim, position, 1, 1};
}

}  // namespace fw
