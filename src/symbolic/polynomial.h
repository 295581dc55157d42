#pragma once

#include "symbolic/expr.h"

// Views of an expression that the simplifier's own files share.
namespace fw {

// One summand of an index: `variable` changes within a loop (or is 1), `scale` is a size.
struct Strided {
  Expr scale;
  Expr variable;
};
std::vector<Strided> by_variable(Expr e);

// Gives the monomial a / b, if there is one. It is 1 if they are equal.
std::optional<Expr> divide_monomials(Expr a, Expr b);

// Undoes splits of an index into quotient and remainder: (x / d) * d + x % d is x.
Expr recombine(Expr sum);

}  // namespace fw
