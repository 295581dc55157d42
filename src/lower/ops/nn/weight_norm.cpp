// Weight normalisation: a direction, scaled to a length for each slice along one dimension.

#include "lower/helpers/reduction.h"

namespace fw {
namespace {

ReducedShape slices(const Site& site, const Tensor& direction, int arg) {
  std::vector<int> others;
  for (int dim = 0; dim < direction.rank(); ++dim) {
    if (dim != site.dim(arg, direction.rank())) others.push_back(dim);
  }
  return {direction.sizes, others};
}

void weight_norm(const Site& site) {
  const Tensor direction = site.tensor(0);
  const ReducedShape shape = slices(site, direction, 2);
  const Tensor lengths = shape.spread(site.tensor(1));
  const Tensor norms = site.output(1);
  const Tensor scales = site.temporary(math_type(direction.dtype), shape.kept());
  for_each_row(site, shape, [&](const Row& row) {
    const Value norm =
        row.norm(2, [&](const Position& at) { return row.body.read(direction, at); });
    row.store(norms, norm);
    row.store(scales, row.read(lengths) / norm);
  });
  site.compute([&](Body& body, const Position& at) {
    return body.read(direction, at) * body.load(scales, at);
  });
}

void weight_norm_backward(const Site& site) {
  const Tensor gradient = site.tensor(0);
  const Tensor direction = site.tensor(1);
  const ReducedShape shape = slices(site, direction, 4);
  const Tensor norms = shape.spread(site.tensor(3));
  const Tensor along = row_values(site, shape, math_type(direction.dtype), [&](const Row& row) {
    const auto term = [&](const Position& at) {
      return row.body.read(gradient, at) * row.body.read(direction, at);
    };
    return row.sum(term) / row.read(norms);
  });
  site.compute([&](Body& body, const Position& at) {
    const Value inverse = 1 / body.read(norms, at);
    return body.read(shape.spread(site.tensor(2)), at) * inverse *
           (body.read(gradient, at) - body.read(direction, at) * (body.load(along, at) * inverse));
  });
  site.fill(shape.spread(site.output(1)),
            [&](Body& body, const Position& at) { return body.load(along, at); });
}

}  // namespace

void add_weight_norm_rules(Rules& rules) {
  rules.add("_weight_norm_interface", weight_norm);
  rules.add("_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace fw
