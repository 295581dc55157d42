#include "lower/helpers/indexing.h"

#include "support/containers.h"

namespace fw {

Expr indirect_position(const Site& site, Body& body, const Tensor& indices, const Position& at,
                       Expr size, Negatives negatives) {
  decline_unless(size != 0, "the indexed dimension is empty");
  return body.checked(body.load(indices, at), size, negatives, site.name());
}

Tensor true_positions(const Site& site, const Tensor& mask, Expr count) {
  Lowering& lowering = site.lowering();
  decline_unless(mask.rank() > 0 && (count.is(Expr::Kind::Symbol) || lowering.is_known(count)),
                 "its mask has no dimension, or its size is no symbol");
  Tensor positions = site.temporary(DType::I64, {mask.rank(), count});
  lowering.add_call({.name = "aten.nonzero.default",
                     .callee = static_cast<int>(HostFunction::Nonzero),
                     .kind = OpaqueCall(),
                     .reason = "the size of its result depends on data",
                     .arguments = {Argument::of(mask)},
                     .results = {Argument::of(positions)}});
  return positions;
}

Value binary_search(Body& body, Expr length,
                    const std::function<Value(Expr position)>& goes_before) {
  decline_unless(length->range.is_bounded(), "the length that it searches has no bound");
  Value low = body.index(0);
  Value high = body.index(length);
  for (int64_t left = length->range.high; left > 0; left /= 2) {
    const Value middle = apply(OpKind::ShiftRight, low + high, 1);
    const Value rises = (low < high) & goes_before(body.computed(middle, length));
    low = select(rises, middle + 1, low);
    high = select(rises, high, middle);
  }
  return low;
}

void AdvancedIndex::expand_mask(int dim, const Tensor& mask, const std::vector<Expr>& selected) {
  const int after = indexed_.rank() - dim - mask.rank();
  decline_unless(after >= 0 && count(selected) > after,
                 "its values do not say how many its mask selects");
  const Tensor positions = true_positions(site_, mask, selected.end()[-1 - after]);
  for (int own = 0; own < mask.rank(); ++own) {
    const View row{Layout::contiguous({positions.sizes[1]}), positions.buffer,
                   own * positions.strides[0]};
    indices_[dim + own] = {row, positions.dtype, positions.device};
  }
  is_mask_ = true;
}

AdvancedIndex::AdvancedIndex(const Site& site, Tensor indexed, int arg,
                             const std::vector<Expr>& selected)
    : site_(site), indexed_(std::move(indexed)), indices_(indexed_.rank()) {
  const auto& given = site.argument(arg).items;
  const auto is_given = [](const AtenArgument& index) { return index.value != kNone; };
  for (int dim = 0; dim < count(given); ++dim) {
    if (!is_given(given[dim])) continue;
    const Tensor index = site.tensor_of(given[dim]);
    if (size_of(index.dtype) > 1) {
      indices_.at(dim) = index;
    } else {
      decline_unless(std::ranges::count_if(given, is_given) == 1,
                     "it mixes a mask with other indices");
      expand_mask(dim, index, selected);
    }
  }
  std::vector<Expr> shape;
  std::vector<int> dims;
  for (int dim = 0; dim < indexed_.rank(); ++dim) {
    if (!indices_[dim]) continue;
    const Tensor& index = *indices_[dim];
    if (index.rank() > count(shape)) shape.insert(shape.begin(), index.rank() - count(shape), 1);
    for (int back = 1; back <= index.rank(); ++back) {
      if (shape.end()[-back] == 1) shape.end()[-back] = index.sizes.end()[-back];
    }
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

Position AdvancedIndex::locate(Body& body, const Position& at, bool clamps) const {
  const Position in_indices(at.begin() + first_, at.begin() + first_ + width_);
  Position others = at;
  others.erase(others.begin() + first_, others.begin() + first_ + width_);
  Position found;
  auto next_other = others.begin();
  for (int dim = 0; dim < indexed_.rank(); ++dim) {
    const auto& index = indices_[dim];
    if (!index) {
      found.push_back(*next_other++);
    } else if (is_mask_) {
      found.push_back(body.computed(body.load(*index, in_indices), indexed_.sizes[dim]));
    } else if (clamps) {
      decline_unless(indexed_.sizes[dim] != 0, "the indexed dimension is empty");
      const Value size = body.index(indexed_.sizes[dim]);
      const Value given = body.load(*index, in_indices).to(DType::I64);
      found.push_back(body.computed(select(given < 0, given + size, minimum(given, size - 1)),
                                    indexed_.sizes[dim]));
    } else {
      found.push_back(
          indirect_position(site_, body, *index, in_indices, indexed_.sizes[dim], Negatives::Wrap));
    }
  }
  return found;
}

}  // namespace fw
