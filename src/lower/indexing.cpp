#include "lower/indexing.h"

#include "support/containers.h"

namespace fw {

Expr indirect_position(const Site& site, Body& body, const Tensor& indices, const Position& at,
                       Expr size, Negatives negatives) {
  // A failed check yields position 0, which has to exist.
  decline_unless(is_less(0, size), "the indexed dimension may be empty");
  decline_unless(indices.dtype == DType::I64 || indices.dtype == DType::I32,
                 "it indexes with a mask");
  const Expr position = body.checked(body.load(indices, at), size, negatives, site.name());
  // An address does not use a coordinate that can only be 0, so the check needs another user.
  if (size == 1) body.require(equal(body.index(position), 0), "");
  return position;
}

AdvancedIndex::AdvancedIndex(const Site& site, Tensor indexed, int place)
    : site_(site), indexed_(std::move(indexed)), indices_(indexed_.rank()) {
  const auto& given = site.argument(place).items;
  std::vector<Expr> shape;
  std::vector<int> dims;
  for (int dim = 0; dim < count(given); ++dim) {
    if (given[dim].value == kNone) continue;
    const Tensor index = site.tensor_of(given[dim]);
    decline_unless(index.dtype == DType::I64 || index.dtype == DType::I32,
                   "it indexes with a mask");
    if (index.rank() > count(shape)) shape.insert(shape.begin(), index.rank() - count(shape), 1);
    for (int back = 1; back <= index.rank(); ++back) {
      if (shape.end()[-back] == 1) shape.end()[-back] = index.sizes.end()[-back];
    }
    indices_[dim] = index;
    dims.push_back(dim);
  }
  decline_unless(!dims.empty(), "it has no index");
  for (int dim = 0; dim < indexed_.rank(); ++dim) {
    if (!indices_[dim]) sizes_.push_back(indexed_.sizes[dim]);
  }
  const bool adjacent = dims.back() - dims.front() + 1 == count(dims);
  first_ = adjacent ? dims.front() : 0;
  width_ = count(shape);
  sizes_.insert(sizes_.begin() + first_, shape.begin(), shape.end());
}

Position AdvancedIndex::locate(Body& body, const Position& at) const {
  const Position in_indices(at.begin() + first_, at.begin() + first_ + width_);
  Position others = at;
  others.erase(others.begin() + first_, others.begin() + first_ + width_);
  Position found;
  auto next_other = others.begin();
  for (int dim = 0; dim < indexed_.rank(); ++dim) {
    const auto& index = indices_[dim];
    found.push_back(index ? indirect_position(site_, body, *index, in_indices, indexed_.sizes[dim],
                                              Negatives::Wrap)
                          : *next_other++);
  }
  return found;
}

}  // namespace fw
