#include "symbolic/magnitude.h"

#include <cmath>

#include "symbolic/memo.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

// A symbol that was traced with a tiny value must still count, or its high powers would pass.
constexpr double kLeastTypicalSize = 32;

double absolute(int64_t value) { return std::abs(static_cast<double>(value)); }
double farthest(Range range) { return std::max(absolute(range.low), absolute(range.high)); }

// The absolute value of a result, and the largest one on the way to it.
struct Extremes {
  double result = 0;
  double peak = 0;
};

enum class Sizes : uint8_t { Any, Typical };

template <Sizes kSizes>
Extremes extremes(Expr e);

template <Sizes kSizes>
Extremes extremes_from_parts(Expr e) {
  const auto part = [&](size_t i) { return extremes<kSizes>(e->operands[i]); };
  switch (e->kind) {
    case Kind::Symbol:
      return {kSizes == Sizes::Any ? HUGE_VAL : std::max(absolute(e->hint), kLeastTypicalSize)};
    case Kind::Axis:
    case Kind::Indirect: return {part(0).result};
    case Kind::Within: return {part(1).result, part(0).peak};
    case Kind::Div: {
      const double divisor = std::max(1.0, absolute(e->operands[1]->hint));
      return {kSizes == Sizes::Any ? part(0).result : std::ceil(part(0).result / divisor),
              std::max(part(0).peak, part(1).peak)};
    }
    case Kind::Mod: return {part(1).result, std::max(part(0).peak, part(1).peak)};
    case Kind::Min:
    case Kind::Max:
      return {std::max(part(0).result, part(1).result), std::max(part(0).peak, part(1).peak)};
    case Kind::Product: {
      Extremes all{1};
      for (const Expr factor : e->operands) {
        const Extremes one = extremes<kSizes>(factor);
        all = {all.result * std::max(one.result, 1.0), std::max(all.peak, one.peak)};
      }
      all.peak = std::max(all.peak, all.result);
      return all;
    }
    case Kind::Constant:
    case Kind::Sum: break;
  }
  Extremes all{absolute(e->number)};
  for (const auto& [coefficient, monomial] : e->terms) {
    const Extremes one = extremes<kSizes>(monomial);
    all = {all.result + absolute(coefficient) * one.result, std::max(all.peak, one.peak)};
  }
  all.peak = std::max(all.peak, all.result);
  return all;
}

template <Sizes kSizes>
Extremes extremes(Expr e) {
  thread_local Memo<Extremes> memo;
  return memo.get(e, e, [&] {
    Extremes found = extremes_from_parts<kSizes>(e);
    found.result = std::min(found.result, farthest(e->range));
    found.peak = std::max(found.peak, found.result);
    return found;
  });
}

// Takes one from `budget` for each node, until that is negative.
void spend_on_nodes(Expr e, int& budget) {
  if (--budget < 0 || e.is(Kind::Axis) || e.is(Kind::Indirect)) return;
  for (const Expr operand : e->operands) spend_on_nodes(operand, budget);
  for (const Term& term : e->terms) spend_on_nodes(term.monomial, budget);
}

}  // namespace

double magnitude(Expr e) { return extremes<Sizes::Any>(e).peak; }
double typical_magnitude(Expr e) { return extremes<Sizes::Typical>(e).peak; }

bool is_larger_than(Expr e, int nodes) {
  spend_on_nodes(e, nodes);
  return nodes < 0;
}

}  // namespace fw
