#include "symbolic/intern.h"

#include <array>
#include <mutex>
#include <numeric>
#include <unordered_set>

#include "support/arithmetic.h"
#include "support/hash.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

Range quotient_range(Range a, Range b) {
  if (b.low < 0) return {};
  const int64_t least = std::max<int64_t>(b.low, 1);
  const int64_t most = std::max<int64_t>(b.high, 1);
  return {a.low == -Range::kUnbounded ? a.low : floor_quotient(a.low, a.low < 0 ? least : most),
          a.high == Range::kUnbounded ? a.high : floor_quotient(a.high, a.high < 0 ? most : least)};
}

Range indices_below(Range extent) {
  return {0,
          extent.high == Range::kUnbounded ? extent.high : std::max<int64_t>(extent.high - 1, 0)};
}

// Hints and divisors are advisory or conservative, so overflow may degrade them.
int64_t product_or(int64_t a, int64_t b, int64_t fallback) {
  int64_t result = 0;
  return __builtin_mul_overflow(a, b, &result) ? fallback : result;
}

void derive_binary_facts(ExprNode& node, Expr a, Expr b) {
  const int64_t common = std::gcd(a->divisor, b->divisor);
  switch (node.kind) {
    case Kind::Div:
      node.range = quotient_range(a->range, b->range);
      node.hint = floor_quotient(a->hint, b->hint);
      node.has_division = true;
      break;
    case Kind::Mod:
      if (b->range.low >= 0) node.range = indices_below(b->range);
      if (b->range.low >= 0 && a->range.low >= 0) {
        node.range.high = std::min(node.range.high, a->range.high);
      }
      node.hint = floor_remainder(a->hint, b->hint);
      node.divisor = common;
      node.has_division = true;
      break;
    case Kind::Min:
      node.range = {std::min(a->range.low, b->range.low), std::min(a->range.high, b->range.high)};
      node.hint = std::min(a->hint, b->hint);
      node.divisor = common;
      break;
    default:
      node.range = {std::max(a->range.low, b->range.low), std::max(a->range.high, b->range.high)};
      node.hint = std::max(a->hint, b->hint);
      node.divisor = common;
  }
}

void derive_facts(ExprNode& node) {
  const auto inherit = [&](Expr part) {
    node.axes |= part->axes;
    node.has_indirect |= part->has_indirect;
    node.has_within |= part->has_within;
    node.has_symbol |= part->has_symbol;
    node.has_division |= part->has_division;
  };
  switch (node.kind) {
    case Kind::Symbol: node.has_symbol = true; return;
    case Kind::Within: inherit(node.operands.front()); [[fallthrough]];
    case Kind::Axis:
    case Kind::Indirect:
      node.range = indices_below(node.operands.back()->range);
      node.has_symbol |= node.operands.back()->has_symbol;
      node.has_within |= node.kind == Kind::Within;
      node.has_indirect |= node.kind == Kind::Indirect;
      if (node.kind == Kind::Axis) node.axes = axis_bit(static_cast<int>(node.number));
      return;
    case Kind::Product:
      node.range = Range::exactly(1);
      node.hint = 1;
      for (const Expr factor : node.operands) {
        inherit(factor);
        node.range = node.range * factor->range;
        node.hint = product_or(node.hint, factor->hint, Range::kUnbounded);
        node.divisor = product_or(node.divisor, factor->divisor, 1);
      }
      return;
    case Kind::Constant:
    case Kind::Sum:
      node.range = Range::exactly(node.number);
      node.hint = node.number;
      node.divisor = node.number == INT64_MIN ? 1 : std::abs(node.number);
      for (const auto& [coefficient, monomial] : node.terms) {
        inherit(monomial);
        node.range = node.range + Range::exactly(coefficient) * monomial->range;
        node.hint = (Range::exactly(node.hint) +
                     Range::exactly(coefficient) * Range::exactly(monomial->hint))
                        .low;
        node.divisor = std::gcd(node.divisor, product_or(coefficient, monomial->divisor, 1));
      }
      return;
    default:
      for (const Expr operand : node.operands) inherit(operand);
      derive_binary_facts(node, node.operands[0], node.operands[1]);
  }
}

struct HashOfNode {
  size_t operator()(const ExprNode& node) const { return node.hash; }
};

struct SameNode {
  bool operator()(const ExprNode& a, const ExprNode& b) const {
    return a.kind == b.kind && a.number == b.number && a.operands == b.operands &&
           a.terms == b.terms &&
           (a.kind != Kind::Symbol || (a.range == b.range && a.hint == b.hint));
  }
};

Expr intern(ExprNode node) {
  uint64_t hash = mix(static_cast<uint64_t>(node.kind), node.number);
  for (const Expr operand : node.operands) hash = mix(hash, operand->hash);
  for (const Term& term : node.terms) hash = mix(mix(hash, term.coefficient), term.monomial->hash);
  if (node.kind == Kind::Symbol) {
    hash = mix(mix(mix(hash, node.hint), node.range.low), node.range.high);
  }
  node.hash = hash;

  // Never freed: expressions outlive every program, even during process exit.
  static auto* const table = new std::unordered_set<ExprNode, HashOfNode, SameNode>();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto found = table->find(node); found != table->end()) return Expr(*found);
  derive_facts(node);
  return Expr(*table->insert(std::move(node)).first);
}

ExprNode blank(Kind kind, int64_t number) {
  ExprNode node{};
  node.kind = kind;
  node.number = number;
  return node;
}

}  // namespace

bool precedes(Expr a, Expr b) {
  if (a == b) return false;
  const auto left = a.is(Kind::Product) ? a->operands.front() : a;
  const auto right = b.is(Kind::Product) ? b->operands.front() : b;
  if (left->kind != right->kind) return left->kind < right->kind;
  if (left->number != right->number) return left->number < right->number;
  return a->hash < b->hash;
}

namespace interned {

Expr constant(int64_t value) {
  constexpr int kCached = 1025;
  static const auto small = [] {
    std::array<const ExprNode*, kCached + 1> nodes{};
    for (int i = -1; i < kCached; ++i) nodes[i + 1] = intern(blank(Kind::Constant, i)).operator->();
    return nodes;
  }();
  if (value >= -1 && value < kCached) return Expr(*small[value + 1]);
  return intern(blank(Kind::Constant, value));
}

Expr symbol(int id, Range range, int64_t hint) {
  ExprNode node = blank(Kind::Symbol, id);
  node.range = range;
  node.hint = hint;
  return intern(std::move(node));
}

Expr atom(Kind kind, int64_t id, std::vector<Expr> operands) {
  ExprNode node = blank(kind, id);
  node.operands = std::move(operands);
  return intern(std::move(node));
}

Expr monomial(std::vector<Expr> factors) {
  if (factors.size() == 1) return factors.front();
  std::sort(factors.begin(), factors.end(), precedes);
  return atom(Kind::Product, 0, std::move(factors));
}

Expr sum(int64_t constant_term, std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return precedes(a.monomial, b.monomial); });
  size_t kept = 0;
  for (const Term& term : terms) {
    if (kept > 0 && terms[kept - 1].monomial == term.monomial) {
      terms[kept - 1].coefficient = checked_sum(terms[kept - 1].coefficient, term.coefficient);
    } else {
      terms[kept++] = term;
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (terms.empty()) return constant(constant_term);
  if (constant_term == 0 && terms.size() == 1 && terms[0].coefficient == 1) {
    return terms[0].monomial;
  }
  ExprNode node = blank(Kind::Sum, constant_term);
  node.terms = std::move(terms);
  return intern(std::move(node));
}

}  // namespace interned
}  // namespace fw
