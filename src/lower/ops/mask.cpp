// Operators that pack the elements at which a mask is true, or spread them out again.

#include "lower/helpers/indexing.h"
#include "lower/helpers/reduction.h"
#include "lower/helpers/scatter.h"
#include "support/containers.h"

namespace fw {
namespace {

Tensor broadcast(Tensor tensor, const std::vector<Expr>& sizes) {
  while (tensor.rank() < count(sizes)) tensor = tensor.unsqueezed(0);
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.sizes[dim] == 1) tensor.strides[dim] = 0;
  }
  tensor.sizes = sizes;
  return tensor;
}

void masked_select(const Site& site) {
  const Tensor input = site.tensor(0).with_a_dimension();
  std::vector<Expr> sizes = site.tensor(1).sizes;
  if (count(sizes) < input.rank()) sizes.insert(sizes.begin(), input.rank() - count(sizes), 1);
  for (int back = 1; back <= input.rank(); ++back) {
    if (sizes.end()[-back] == 1) sizes.end()[-back] = input.sizes.end()[-back];
  }
  const Expr selected = site.lowering().traced(site.node().results[0]).layout.sizes[0];
  const Tensor positions = true_positions(site, broadcast(site.tensor(1), sizes), selected);
  site.compute([&](Body& body, const Position& at) {
    Position source;
    for (int dim = 0; dim < count(sizes); ++dim) {
      source.push_back(body.computed(body.load(positions, {dim, at[0]}), sizes[dim]));
    }
    return body.load(input, source);
  });
}

// Counts the true elements before each position. Rows are counted apart, to run in parallel.
Tensor ranks_in(const Site& site, const Tensor& mask) {
  const ReducedShape rows = ReducedShape::trailing(mask.sizes, 1);
  const Tensor counts = row_values(site, rows, DType::I64, [&](const Row& row) {
    return row.sum([&](const Position& at) { return row.body.load(mask, at).to(DType::I64); });
  });
  const Tensor starts =
      site.computed(DType::I64, {counts.numel()}, [&](Body& body, const Position& at) {
        const Value own = body.load(counts, unflattened(at[0], counts.sizes));
        return body.scan(Combine::Sum, own, 0) - own;
      });
  return site.computed(DType::I64, mask.sizes, [&](Body& body, const Position& at) {
    const Value own = body.load(mask, at).to(DType::I64);
    return body.load(starts, {counts.offset_of(at)}) +
           body.scan(Combine::Sum, own, mask.rank() - 1) - own;
  });
}

void masked_scatter(const Site& site) {
  const Tensor source = site.tensor(2);
  decline_unless(source.numel() != 0, "its source is empty");
  const Tensor result = site.output().with_a_dimension();
  const Tensor mask = broadcast(site.tensor(1), result.sizes);
  const Tensor ranks = ranks_in(site, mask);
  site.fill(result, [&](Body& body, const Position& at) {
    const Value is_set = body.load(mask, at);
    const Expr rank =
        body.checked(body.load(ranks, at), source.numel(), Negatives::Raise, site.name(), is_set);
    return select(is_set, body.load(source, unflattened(rank, source.sizes)),
                  body.load(site.tensor(0), at));
  });
}

void masked_scatter_backward(const Site& site) {
  const Tensor gradient = site.tensor(0).with_a_dimension();
  const Tensor mask = broadcast(site.tensor(1), gradient.sizes);
  const Tensor ranks = ranks_in(site, mask);
  const Tensor zeros = site.filled(gradient.dtype, site.result().layout.sizes, 0);
  decline_unless(zeros.numel() != 0, "its source is empty");
  site.give(
      0, scattered(site, zeros, {}, mask.sizes, [&](Body& body, const Position& at) {
        const Expr rank = body.computed(body.load(ranks, at), zeros.numel());
        return Write{unflattened(rank, zeros.sizes), body.load(gradient, at), body.load(mask, at)};
      }));
}

}  // namespace

void add_mask_rules(Rules& rules) {
  rules.add("masked_select", masked_select);
  rules.add("masked_scatter", masked_scatter);
  rules.add("masked_scatter_backward", masked_scatter_backward);
}

}  // namespace fw
