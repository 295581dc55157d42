#pragma once

#include "lower/site.h"

namespace fw {

// Gives the position that `indices` holds at `at`, checked against `size`.
Expr indirect_position(const Site& site, Body& body, const Tensor& indices, const Position& at,
                       Expr size, Negatives negatives);

// Gives the positions at which `mask` is true: a row for each of its dimensions, `count` long.
Tensor true_positions(const Site& site, const Tensor& mask, Expr count);

// Counts the elements of a sorted sequence that go before some value.
Value binary_search(Body& body, Expr length,
                    const std::function<Value(Expr position)>& goes_before);

// NumPy's advanced indexing: tensor[indices], where an index may be None, and one that stands alone
// may be a mask. Then `selected` is a shape whose last dimensions are those of tensor[indices].
class AdvancedIndex {
 public:
  AdvancedIndex(const Site& site, Tensor indexed, int arg, const std::vector<Expr>& selected);

  // Gives the shape of tensor[indices].
  [[nodiscard]] const std::vector<Expr>& sizes() const { return sizes_; }
  // Counts the elements of the indices, once they are broadcast.
  [[nodiscard]] Expr positions() const {
    return product(std::span(sizes_).subspan(first_, width_));
  }
  // With a mask, no two positions are the same.
  [[nodiscard]] bool is_mask() const { return is_mask_; }
  // Finds the element of the indexed tensor that a position in that shape stands for. If it
  // `clamps`, an index that is out of range is no error.
  Position locate(Body& body, const Position& at, bool clamps = false) const;

 private:
  void expand_mask(int dim, const Tensor& mask, const std::vector<Expr>& selected);

  const Site& site_;
  Tensor indexed_;
  std::vector<std::optional<Tensor>> indices_;  // Indexed by dimension.
  std::vector<Expr> sizes_;
  int first_ = 0;  // Where the broadcast shape of the indices starts in sizes_,
  int width_ = 0;  // and its rank.
  bool is_mask_ = false;
};

}  // namespace fw
