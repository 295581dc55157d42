#pragma once

#include <map>

#include "symbolic/expr.h"

namespace fw {

// Sizes between which a value lies, at every point of its axes.
struct Interval {
  Expr low;
  Expr high;
};

// Proofs that may rest on facts about sizes which held in tracing, such as that a row fits its
// tile. Whoever uses such a proof has those facts checked each time the program starts.
class Assumptions {
 public:
  // Only `checkable` symbols may be assumed about.
  explicit Assumptions(std::vector<Expr> checkable) : checkable_(std::move(checkable)) {}

  // Lists the sizes that were assumed not to be negative.
  [[nodiscard]] const std::vector<Expr>& made() const { return made_; }

  // As in expr.h, false means "not proved".
  bool is_nonnegative(Expr e);
  bool is_equal(Expr a, Expr b);
  // Tells whether a signed integer of so many bits holds it.
  bool fits(Expr e, int bits);
  // Divisors must be positive wherever `e` matters.
  std::optional<Interval> interval_of(Expr e);

 private:
  [[nodiscard]] bool can_assume(Expr size) const;
  std::optional<Interval> interval_of_sum(Expr e);
  std::optional<Interval> interval_of_atom(Expr atom);

  std::vector<Expr> checkable_;
  std::vector<Expr> made_;
  std::map<const ExprNode*, std::optional<Interval>> intervals_;
};

}  // namespace fw
