// Reads at positions that a tensor holds.

#include "lower/helpers/indexing.h"
#include "lower/helpers/pointwise.h"
#include "support/containers.h"

namespace fw {
namespace {

void embedding(const Site& site) {
  const Tensor table = site.tensor(0);
  site.compute([&](Body& body, const Position& at) {
    const Position token(at.begin(), at.end() - 1);
    const Expr row =
        indirect_position(site, body, site.tensor(1), token, table.sizes[0], Negatives::Raise);
    return body.load(table, {row, at.back()});
  });
}

// With `whole_position`, the index tensor has the result's shape; else it is a list.
Rule along_dimension(bool whole_position) {
  return [whole_position](const Site& site) {
    const Tensor input = site.tensor(0).with_a_dimension();
    const int dim = site.dim(1, input.rank());
    site.compute([&](Body& body, Position at) {
      if (at.empty()) at.emplace_back(0);
      at[dim] =
          indirect_position(site, body, site.tensor(2), whole_position ? at : Position{at[dim]},
                            input.sizes[dim], Negatives::Raise);
      return body.load(input, at);
    });
  };
}

void advanced_index(const Site& site) {
  const AdvancedIndex index(site, site.tensor(0), 1,
                            site.lowering().traced(site.node().results[0]).layout.sizes);
  site.compute([&](Body& body, const Position& at) {
    return body.load(site.tensor(0), index.locate(body, at));
  });
}

// It takes a tensor, a mask, indices, and the number to give where the mask is false.
void masked_index(const Site& site) {
  const Tensor input = site.tensor(0);
  const AdvancedIndex index(site, input, 2, site.result().layout.sizes);
  site.require_fitting(3, input.dtype);
  site.compute([&](Body& body, const Position& at) {
    return select(body.load(site.tensor(1), at), body.load(input, index.locate(body, at, true)),
                  site.operand(body, 3, {}, input.dtype));
  });
}

void take(const Site& site) {
  const Tensor input = site.tensor(0);
  site.compute([&](Body& body, const Position& at) {
    const Expr flat =
        indirect_position(site, body, site.tensor(1), at, input.numel(), Negatives::Wrap);
    return body.load(input, unflattened(flat, input.sizes));
  });
}

// `sequence` and `values` are indices of arguments.
Rule search_sorted(int sequence, int values) {
  return [=](const Site& site) {
    const Tensor sorted = site.tensor(sequence);
    decline_unless(!site.has(5), "it has a sorter");
    const DType type = promoted_type(site, 2);
    const bool from_right = site.flag(3) || site.text(4) == "right";
    site.compute([&](Body& body, const Position& at) {
      const Value wanted = site.operand(body, values, at, type).to(math_type(type));
      return binary_search(body, sorted.sizes.back(), [&](Expr position) {
        const Position where = at.empty() ? Position{position} : with(at, count(at) - 1, position);
        const Value element = body.load(sorted, where).rounded_to(type);
        return ~(from_right ? element > wanted : element >= wanted);
      });
    });
  };
}

}  // namespace

void add_gather_rules(Rules& rules) {
  rules.add("take", take);
  rules.add("_unsafe_masked_index", masked_index);
  rules.add("searchsorted.Tensor", search_sorted(0, 1));
  rules.add("bucketize.Tensor", search_sorted(1, 0));
  rules.add("embedding", embedding);
  rules.add("gather", along_dimension(true));
  rules.add("index_select", along_dimension(false));
  rules.add("index _unsafe_index", advanced_index);
}

}  // namespace fw
