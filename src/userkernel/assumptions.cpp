#include "userkernel/assumptions.h"

#include "ir/program.h"
#include "support/containers.h"
#include "symbolic/polynomial.h"

namespace fw {

bool Assumptions::can_assume(Expr size) const {
  std::vector<Expr> symbols;
  collect_symbols(size, symbols);
  return size->hint >= 0 && !symbols.empty() &&
         std::ranges::all_of(symbols, [&](Expr s) { return contains(checkable_, s); });
}

bool Assumptions::is_nonnegative(Expr e) {
  if (contains(made_, e) || fw::is_nonnegative(e)) return true;
  if (!e.is_size()) {
    const auto interval = interval_of(e);
    return interval && is_nonnegative(interval->low);
  }
  if (!can_assume(e)) return false;
  push_unique(made_, e);
  return true;
}

bool Assumptions::is_equal(Expr a, Expr b) {
  return a == b || ((a - b).is_size() && a->hint == b->hint && is_nonnegative(a - b) &&
                    is_nonnegative(b - a));
}

bool Assumptions::fits(Expr e, int bits) {
  // No tensor is large enough for a sound index to overflow 64 bits, but a hash may.
  const int64_t limit = int64_t{1} << std::min(bits - 1, 56);
  if (e->range.low >= -limit && e->range.high < limit) return true;
  const auto interval = interval_of(e);
  if (!interval) return false;
  if (bits == 64) return interval->low->hint >= -limit && interval->high->hint < limit;
  return is_nonnegative(interval->low + limit) && is_nonnegative(limit - 1 - interval->high);
}

std::optional<Interval> Assumptions::interval_of(Expr e) {
  if (e.is_size()) return Interval{e, e};
  const ExprNode* node = e.operator->();
  if (const auto known = intervals_.find(node); known != intervals_.end()) return known->second;
  return intervals_.emplace(node, interval_of_sum(e)).first->second;
}

std::optional<Interval> Assumptions::interval_of_sum(Expr e) {
  Interval total;
  for (const auto& [scale, variable] : by_variable(e)) {
    Interval part{1, 1};
    const auto factors = variable.factors();
    for (const Expr factor : factors) {
      const auto own = interval_of_atom(factor);
      if (!own || (factors.size() > 1 && !is_nonnegative(own->low))) return std::nullopt;
      part = {part.low * own->low, part.high * own->high};
    }
    if (variable != 1 && !is_nonnegative(scale)) {
      if (!is_nonnegative(-scale)) return std::nullopt;
      std::swap(part.low, part.high);
    }
    total = {total.low + scale * part.low, total.high + scale * part.high};
  }
  return total;
}

std::optional<Interval> Assumptions::interval_of_atom(Expr atom) {
  using enum Expr::Kind;
  if (atom.is_size()) return Interval{atom, atom};
  if (atom.is(Axis) || atom.is(Within) || atom.is(Indirect))
    return Interval{0, atom->operands.back() - 1};
  const auto b = interval_of(atom->operands[1]);
  if (b && atom.is(Mod)) return Interval{0, b->high - 1};
  const auto a = interval_of(atom->operands[0]);
  if (!a || !b) return std::nullopt;
  if (atom.is(Min)) return Interval{min(a->low, b->low), min(a->high, b->high)};
  if (atom.is(Max)) return Interval{max(a->low, b->low), max(a->high, b->high)};
  if (b->low != b->high) return Interval{min(a->low, 0), max(a->high, 0)};
  return Interval{floor_div(a->low, b->low), floor_div(a->high, b->low)};
}

}  // namespace fw
