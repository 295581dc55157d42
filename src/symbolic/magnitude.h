#pragma once

#include "symbolic/expr.h"

// How large an expression is: the numbers in its arithmetic, and its text.
namespace fw {

// Bounds the absolute value of the expression and of each intermediate, in any order of a sum. The
// bound is at least Range::kUnbounded if nothing bounds a symbol.
double magnitude(Expr e);
// Up to this magnitude an index is safe in 32 bits, also a little past the end of its axes.
inline constexpr double kNarrowMagnitude = 0x1p30;

// Estimates magnitude() for sizes like the traced ones.
double typical_magnitude(Expr e);

// Tells whether the expression has more than `nodes` nodes when it is written out as a tree, which
// may be exponentially larger than its interned form. The cost is bounded by `nodes`.
bool is_larger_than(Expr e, int nodes);

}  // namespace fw
