#pragma once

#include "lower/site.h"

namespace fw {

// A shape, divided into the dimensions that a reduction keeps and those that it removes.
class ReducedShape {
 public:
  // No dimensions at all is a reduction over nothing; see `of_argument` for PyTorch's reading.
  ReducedShape(std::vector<Expr> sizes, const std::vector<int>& reduced);
  // A missing or empty list of dimensions means all of them.
  static ReducedShape of_argument(const Site& site, const Tensor& input, int arg);
  static ReducedShape trailing(const std::vector<Expr>& sizes, int reduced);

  // Gives the shape with 1 for each reduced dimension, which broadcasts against the whole.
  [[nodiscard]] const std::vector<Expr>& kept() const { return kept_; }
  [[nodiscard]] const std::vector<Expr>& removed() const { return removed_; }
  [[nodiscard]] Expr count() const { return product(removed_); }
  // Views a result, with or without keepdim, in the kept() shape.
  [[nodiscard]] Tensor spread(const Tensor& result) const;
  [[nodiscard]] Position merge(Position outer, const Position& inner) const;

 private:
  std::vector<Expr> kept_;
  std::vector<Expr> removed_;
  std::vector<int> dims_;
};

// One position of a reduction's result. Elements are given by their position in the whole shape.
class Row {
 public:
  Row(Body& body, const ReducedShape& shape, const Position& at)
      : body(body), at(at), shape_(shape), window_(body, shape.removed()) {}

  [[nodiscard]] Value fold(Combine combine, const Window::Element& element) const;
  [[nodiscard]] Value sum(const Window::Element& element) const {
    return fold(Combine::Sum, element);
  }
  // Gives the row-major position of the best element among the reduced dimensions.
  [[nodiscard]] Value find(Combine combine, const Window::Element& element) const;
  [[nodiscard]] bool is_unrolled() const { return window_.is_unrolled(); }
  [[nodiscard]] bool is_one_element() const { return shape_.count() == 1; }
  [[nodiscard]] Value count(DType type) const { return body.index(shape_.count(), type); }
  [[nodiscard]] Value norm(double order, const Window::Element& element) const;
  void store(const Tensor& result, Value value) const {
    body.store(shape_.spread(result), at, value);
  }
  [[nodiscard]] Value read(const Tensor& result) const {
    return body.read(shape_.spread(result), at);
  }

  Body& body;
  const Position& at;

 private:
  const ReducedShape& shape_;
  Window window_;
};

void for_each_row(const Site& site, const ReducedShape& shape,
                  const std::function<void(const Row&)>& fill);
// Computes a temporary in the kept() shape.
Tensor row_values(const Site& site, const ReducedShape& shape, DType type,
                  const std::function<Value(const Row&)>& value);

}  // namespace fw
