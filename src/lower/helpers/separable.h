#pragma once

#include "lower/site.h"

// Operators that work along one dimension after the other. Each pass is a loop, and fusion joins
// those that gain from it.
namespace fw {

// Orders the passes from `from` to `to`, so that the one along the innermost dimension, whose
// accesses are the least regular, has the smallest tensors.
std::vector<int> separable_order(const std::vector<Expr>& from, const std::vector<Expr>& to,
                                 const std::vector<int>& dims);

// Allocates a tensor between two passes from `source` to the operator's first result.
Tensor between_passes(const Site& site, const Tensor& source, DType type, std::vector<Expr> sizes);

// Gives the elements of a pass, which has the result's size along `dim`.
using PassAlong = std::function<Site::Element(const Tensor& from, int dim)>;

// Gives a tensor of this `type`, with the sizes of the operator's first result.
Tensor separably(const Site& site, const Tensor& source, const std::vector<int>& dims, DType type,
                 const PassAlong& pass);

void give_copy(const Site& site, const Tensor& tensor);

// Lists the last `how_many` dimensions of a tensor.
std::vector<int> last_dims(const Tensor& tensor, int how_many);

}  // namespace fw
