// Reads at positions that a tensor holds.

#include "lower/indexing.h"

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
  const AdvancedIndex index(site, site.tensor(0), 1);
  site.compute([&](Body& body, const Position& at) {
    return body.load(site.tensor(0), index.locate(body, at));
  });
}

}  // namespace

void add_gather_rules(Rules& rules) {
  rules.add("embedding", embedding);
  rules.add("gather", along_dimension(true));
  rules.add("index_select", along_dimension(false));
  rules.add("index _unsafe_index", advanced_index);
}

}  // namespace fw
