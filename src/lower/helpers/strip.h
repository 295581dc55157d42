#pragma once

#include "lower/site.h"

namespace fw {

// Where a slice or a selected element lies along one dimension. Positions are read as Python reads
// them, also those whose sign is known only at run time.
struct Strip {
  int dim;
  Expr start;
  Expr length;
  Expr step;

  // The arguments from `arg` on are the dimension, start, end and step.
  static Strip of_slice(const Site& site, int arg, const std::vector<Expr>& sizes);
  // The arguments are the dimension and the position, which is checked at run time if need be.
  static Strip of_select(const Site& site, int arg, const std::vector<Expr>& sizes);
};

}  // namespace fw
