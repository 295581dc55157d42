#pragma once

#include "lower/site.h"

// What the rules that write at positions chosen by data share.
namespace fw {

struct Write {
  Position at;
  Value value;
  Value mask = {};
};

struct Scatter {
  Combine combine = Combine::Assign;
  // Set where eager gives the same bits on every run, which rules out racing atomics.
  bool ordered = false;
};

// Gives `base` after a write for each point of `sizes`. Combining values may widen its type.
Tensor scattered(const Site& site, Tensor base, Scatter how, const std::vector<Expr>& sizes,
                 const std::function<Write(Body&, const Position&)>& write);

// What one position of `sources` adds to the row `row`, unless `mask` is false.
struct Contribution {
  Expr row;
  Value value;
  Value mask = {};
};
// Gets a position among the sources, and one in the result whose row means nothing.
using Contribute = std::function<Contribution(Body&, const Position& source, const Position& at)>;

// Gives zeros in the sizes of result 0, to which contributions are added along `dim`, the same way
// on every run. Its type is `type`, or the one that this is summed in.
Tensor sums_by_row(const Site& site, DType type, int dim, const std::vector<Expr>& sources,
                   const Contribute& contribute);
// Does the same for a tensor of this layout.
Tensor sums_by_row(const Site& site, DType type, const Layout& layout, int dim,
                   const std::vector<Expr>& sources, const Contribute& contribute);
void give_sums_by_row(const Site& site, int dim, const std::vector<Expr>& sources,
                      const Contribute& contribute);

// Gives `tensor` as a result, in that result's type.
void give_converted(const Site& site, int result, const Tensor& tensor);

// Tells whether so many terms go to each row that atomics would wait for each other.
bool has_hot_rows(Expr rows, Expr terms);

}  // namespace fw
