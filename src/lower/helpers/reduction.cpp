#include "lower/helpers/reduction.h"

#include <cmath>

#include "support/containers.h"

namespace fw {

ReducedShape::ReducedShape(std::vector<Expr> sizes, const std::vector<int>& reduced)
    : kept_(std::move(sizes)) {
  for (int dim = 0; dim < fw::count(kept_); ++dim) {
    if (!contains(reduced, dim)) continue;
    dims_.push_back(dim);
    removed_.push_back(kept_[dim]);
    kept_[dim] = 1;
  }
}

ReducedShape ReducedShape::of_argument(const Site& site, const Tensor& input, int arg) {
  std::vector<int> dims;
  if (arg != kNone) {
    for (const int64_t dim : site.integers(arg)) dims.push_back(Site::wrap_dim(dim, input.rank()));
  }
  return dims.empty() ? trailing(input.sizes, input.rank()) : ReducedShape(input.sizes, dims);
}

ReducedShape ReducedShape::trailing(const std::vector<Expr>& sizes, int reduced) {
  std::vector<int> dims;
  for (int dim = fw::count(sizes) - reduced; dim < fw::count(sizes); ++dim) dims.push_back(dim);
  return {sizes, dims};
}

Tensor ReducedShape::spread(const Tensor& result) const {
  if (result.rank() == fw::count(kept_)) return result;
  Tensor wider = result;
  for (const int dim : dims_) wider = wider.unsqueezed(dim);
  return wider;
}

Position ReducedShape::merge(Position outer, const Position& inner) const {
  for (size_t i = 0; i < dims_.size(); ++i) outer[dims_[i]] = inner[i];
  return outer;
}

Value Row::fold(Combine combine, const Window::Element& element) const {
  return window_.fold(combine,
                      [&](const Position& inner) { return element(shape_.merge(at, inner)); });
}

Value Row::find(Combine combine, const Window::Element& element) const {
  const Layout flat = Layout::contiguous(shape_.removed());
  return window_.find(
      combine, [&](const Position& inner) { return element(shape_.merge(at, inner)); },
      [&](const Position& inner) {
        return body.narrow_index(flat.offset_of(inner), flat.numel());
      });
}

Value Row::norm(double order, const Window::Element& element) const {
  const auto term = [&](const Position& where) {
    const Value x = element(where);
    if (order == 0) return unequal(x, 0).to(x.dtype());
    if (order == 2) return x * x;
    return order == 1 || std::isinf(order) ? abs(x) : apply(OpKind::Pow, abs(x), order);
  };
  if (std::isinf(order))
    return order > 0 ? maximum(fold(Combine::Max, term), 0) : fold(Combine::Min, term);
  if (order == 0 || order == 1) return sum(term);
  return order == 2 ? sqrt(sum(term)) : apply(OpKind::Pow, sum(term), 1 / order);
}

void for_each_row(const Site& site, const ReducedShape& shape,
                  const std::function<void(const Row&)>& fill) {
  site.loop(shape.kept(), [&](Body& body, const Position& at) { fill(Row(body, shape, at)); });
}

Tensor row_values(const Site& site, const ReducedShape& shape, DType type,
                  const std::function<Value(const Row&)>& value) {
  Tensor values = site.temporary(type, shape.kept());
  for_each_row(site, shape, [&](const Row& row) { row.store(values, value(row)); });
  return values;
}

}  // namespace fw
