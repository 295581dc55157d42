#pragma once

#include "lower/site.h"

namespace fw {

// The position that `indices` holds at `at`, checked against `size`.
Expr indirect_position(const Site& site, Body& body, const Tensor& indices, const Position& at,
                       Expr size, Negatives negatives);

// NumPy's advanced indexing: tensor[indices], where an index may be None.
class AdvancedIndex {
 public:
  AdvancedIndex(const Site& site, Tensor indexed, int place);

  // The shape of tensor[indices].
  [[nodiscard]] const std::vector<Expr>& sizes() const { return sizes_; }
  // How many elements the indices have, once broadcast.
  [[nodiscard]] Expr positions() const {
    return product(std::span(sizes_).subspan(first_, width_));
  }
  // The element of the indexed tensor that a position in that shape stands for.
  Position locate(Body& body, const Position& at) const;

 private:
  const Site& site_;
  Tensor indexed_;
  std::vector<std::optional<Tensor>> indices_;  // By dimension.
  std::vector<Expr> sizes_;
  int first_ = 0;  // Where the broadcast shape of the indices starts in sizes_,
  int width_ = 0;  // and its rank.
};

}  // namespace fw
