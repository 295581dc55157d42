#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "symbolic/range.h"

namespace fw {

// A set of loop axes, one bit each.
using AxisSet = uint64_t;
inline constexpr int kMaxAxes = 64;
constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << static_cast<unsigned>(axis); }
constexpr bool has_axis(AxisSet set, int axis) { return (set & axis_bit(axis)) != 0; }
constexpr AxisSet first_axes(int count) { return axis_bit(count) - 1; }

struct ExprNode;
struct Term;

// An integer expression for a size or an index.
//
// Expressions are interned, so == is a pointer comparison, and canonical: always a polynomial with
// sorted terms over the atoms below. Every atom carries its own bounds (an axis knows its extent),
// so construction simplifies with no context. Arithmetic is exact; nothing wraps.
class Expr {
 public:
  enum class Kind : uint8_t {
    Constant,
    Axis,      // A loop variable in [0, extent).
    Indirect,  // A value of the loop body, checked to lie in [0, extent).
    Within,    // Its operand, which lies in [0, extent) wherever the access's mask holds.
    Div,       // Floor division.
    Mod,       // Remainder with the divisor's sign.
    Min,
    Max,
    Symbol,  // A size known only at run time.
    Product,
    Sum,
  };

  Expr();
  Expr(int64_t constant);  // NOLINT(google-explicit-constructor): constants are expressions.
  explicit Expr(const ExprNode& node) : node_(&node) {}

  // `hint` is a typical value. It steers costs and never decides what is correct.
  static Expr symbol(int id, Range range, int64_t hint);
  static Expr axis(int id, Expr extent);
  static Expr indirect(int value, Expr extent);
  static Expr within(Expr operand, Expr extent);

  const ExprNode* operator->() const { return node_; }
  bool operator==(const Expr&) const = default;

  [[nodiscard]] bool is(Kind kind) const;
  [[nodiscard]] std::optional<int64_t> constant() const;
  // Tells whether it is the same in every iteration of a loop.
  [[nodiscard]] bool is_size() const;
  // These read the expression as a sum: the terms that vary, and the constant rest.
  [[nodiscard]] std::vector<Term> terms() const;
  [[nodiscard]] int64_t constant_term() const;
  // Reads the expression as a product of atoms. It must not be a sum.
  [[nodiscard]] std::span<const Expr> factors() const;

 private:
  const ExprNode* node_;
};

struct Term {
  int64_t coefficient;
  Expr monomial;  // An atom or a Product.
  bool operator==(const Term&) const = default;
};

struct ExprNode {
  Expr::Kind kind;
  int64_t number = 0;          // The constant, the id of a variable, or a sum's constant term.
  std::vector<Expr> operands;  // For Axis, Indirect and Within, the extent comes last.
  std::vector<Term> terms;
  Range range;
  int64_t hint = 0;
  int64_t divisor = 1;  // It divides every value, and is 0 for the constant 0.
  uint64_t hash = 0;
  AxisSet axes = 0;
  bool has_indirect = false;
  bool has_within = false;
  bool has_symbol = false;  // One in the extent of an atom counts too.
  bool has_division = false;
};

inline bool Expr::is(Kind kind) const { return node_->kind == kind; }
inline std::optional<int64_t> Expr::constant() const {
  return is(Kind::Constant) ? std::optional(node_->number) : std::nullopt;
}
inline bool Expr::is_size() const {
  return node_->axes == 0 && !node_->has_indirect && !node_->has_within;
}

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator*(Expr a, Expr b);
inline Expr& operator+=(Expr& a, Expr b) { return a = a + b; }
inline Expr& operator*=(Expr& a, Expr b) { return a = a * b; }
Expr floor_div(Expr a, Expr b);
Expr ceil_div(Expr a, Expr b);  // It needs b > 0.
Expr mod(Expr a, Expr b);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
// Gives two expressions of which `e` is the lesser, if it adds a minimum of indices or subtracts a
// maximum.
std::optional<std::pair<Expr, Expr>> as_minimum(Expr e);
Expr product(std::span<const Expr> factors);

// Gives a / b, if it is a polynomial.
std::optional<Expr> exact_div(Expr a, Expr b);

// These are proofs, so false means "not proved".
bool is_nonnegative(Expr e);
inline bool is_less(Expr a, Expr b) { return is_nonnegative(b - a - 1); }
inline bool is_in_range(Expr e, Expr extent) { return is_nonnegative(e) && is_less(e, extent); }
inline bool is_multiple(Expr e, int64_t of) { return e->divisor % of == 0; }

// Compares by a total order that depends on structure alone.
bool precedes(Expr a, Expr b);

// Replaces variables, all at once. `replace` sees each Symbol, Axis, Indirect and Within, and
// returns nothing to keep it.
using Replace = std::function<std::optional<Expr>(Expr variable)>;
Expr substitute(Expr e, const Replace& replace);
// Replaces axis k by values[k].
Expr substitute_axes(Expr e, std::span<const Expr> values);
Expr without_assumptions(Expr e);

// Calls `visit` on `e` and each part of it, but not on the extents of variables.
void for_each_part(Expr e, const std::function<void(Expr)>& visit);

// Gives the size that `axis` is multiplied by, if it appears in no other way.
std::optional<Expr> stride_along(Expr e, int axis);

// The values of the variables, indexed by id.
struct Bindings {
  std::span<const int64_t> symbols;
  std::span<const int64_t> axes = {};
  std::span<const int64_t> indirects = {};
};
int64_t evaluate(Expr e, const Bindings& bindings);

// Prints the form that the text IR uses.
std::string to_text(Expr e);
inline void append(std::string& out, Expr e) { out += to_text(e); }

}  // namespace fw
