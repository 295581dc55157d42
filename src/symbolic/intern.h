#pragma once

#include "symbolic/expr.h"

// Builders that do not simplify. Only the simplifier's own files may use them.
namespace fw::interned {

Expr constant(int64_t value);
Expr symbol(int id, Range range, int64_t hint);
Expr atom(Expr::Kind kind, int64_t id, std::vector<Expr> operands);
// Sorts the factors. There must be at least one.
Expr monomial(std::vector<Expr> factors);
// Sorts the terms and adds up equal ones.
Expr sum(int64_t constant, std::vector<Term> terms);

}  // namespace fw::interned
