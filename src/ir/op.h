#pragma once

#include <array>
#include <string_view>

#include "ir/dtype.h"
#include "symbolic/expr.h"

namespace fw {

using ValueId = int;   // Position of an op in its loop's body.
using BufferId = int;  // Position of a buffer in its program or kernel.
inline constexpr int kNone = -1;

// Arithmetic takes operands of one type and is never done in a narrow float: those are only loaded,
// stored, cast, selected and given to a Dot, so every rounding is a visible Cast. Integers wrap. No
// op traps.
enum class OpKind : uint8_t {
  Constant,  // `literal`.
  Index,     // The value of `index`.
  Test,      // index >= 0.
  Load,      // buffer[index]. Where `mask` is false nothing is read and the value is unspecified.
  Store,     // buffer[index] = combine(buffer[index], args[0]) for each point of `axes` in `mask`.
  CheckIndex,  // args[0], fit for use in an index. Outside [0, index) it gives 0, and raises
               // `message` unless that is empty.
  Assert,      // Raises `message` if args[0] is false at a point of `axes`.
  Random,      // `literal` (16 or 24) random bits: element `index` of the stream seeded by args[0].
  Reduce,      // Combines args[0] over `axes`. For ArgMax and ArgMin, args[1] is the position.
  Scan,        // Inclusive prefix of args[0] along the one axis in `axes`.
  Dot,         // The sum of args[0] * args[1] over `axes`, in f32. f32 operands may become TF32.
               // Terms count only where `mask` holds, which has the form that groups.h gives.
               // FP8 products may be summed in fewer bits: 128 at a time, or all if `literal` is 1.
  Score,       // A Dot inside a tile program. Where `mask` is false its value does not matter.
  Cast,
  Bitcast,
  Select,    // args[0] ? args[1] : args[2].
  Shortcut,  // A Select whose branches are equal wherever args[0] holds.
  Fma,
  Add,
  Sub,
  Mul,
  Div,  // For integers it truncates, and x / 0 is 0.
  Rem,  // Takes the dividend's sign.
  Min,  // Min and Max propagate NaN.
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,  // A count outside the type's width shifts everything out.
  ShiftRight,
  Eq,
  Ne,
  Lt,
  Le,
  Pow,
  Atan2,
  CopySign,
  Neg,
  Abs,
  Not,
  Floor,
  Ceil,
  Trunc,
  Round,  // Ties go to even.
  Sqrt,
  Rsqrt,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
};

// How a reduction, scan or store folds values together.
enum class Combine : uint8_t {
  Assign,
  Sum,
  Prod,
  Max,
  Min,
  ArgMax,  // NaN wins, then the lowest position among equals.
  ArgMin,
  Mean,       // Mean and M2 of one value share a Welford accumulator.
  M2,         // The sum of squared deviations from the mean.
  OnlineMax,  // OnlineMax and SumExp of one value share an online softmax accumulator.
  SumExp,     // The sum of exp(x - max).
  LogAddExp,
  RoughLogAddExp,  // It keeps an f64 total, and computes each increment in f32. For GPUs.
  Sort,            // As a scan, it gives the values in rising order. For GPUs.
};

enum class Domain : uint8_t { Special, Numbers, Floats, Integers, Bits, Compared };

struct OpInfo {
  std::string_view name;
  int arity;
  Domain domain;
  int cost;  // Rough instruction count in f32.
};

const OpInfo& info(OpKind kind);
std::optional<OpKind> op_named(std::string_view name);
std::string_view name_of(Combine combine);
std::optional<Combine> combine_named(std::string_view name);
// Gives the result of combining no values.
Scalar identity_of(Combine combine, DType type);

// Interns a text, so that ops can hold and compare it as a pointer.
const std::string* intern_message(std::string_view text);

struct Op {
  OpKind kind = OpKind::Constant;
  DType dtype = DType::Bool;
  Combine combine = Combine::Assign;
  bool ordered = false;  // For a store: points that hit one element apply in index order.
  bool in_bits = false;  // For a Bool access to a buffer of I32: `index` counts its bits.
  std::array<ValueId, 3> args = {kNone, kNone, kNone};
  ValueId mask = kNone;
  BufferId buffer = kNone;
  Expr index = {};
  AxisSet axes = 0;
  Scalar literal = {};
  const std::string* message = nullptr;
  AxisSet support = 0;  // Derived: the axes along which the value varies, or a store is repeated.

  bool operator==(const Op&) const = default;
  [[nodiscard]] bool is(OpKind other) const { return kind == other; }
  [[nodiscard]] bool is_access() const { return is(OpKind::Load) || is(OpKind::Store); }
  [[nodiscard]] bool is_effect() const { return is(OpKind::Store) || is(OpKind::Assert); }
  [[nodiscard]] bool may_raise() const { return message != nullptr && !message->empty(); }
  [[nodiscard]] bool is_product() const { return is(OpKind::Dot) || is(OpKind::Score); }
  [[nodiscard]] bool removes_axes() const { return is(OpKind::Reduce) || is_product(); }
  [[nodiscard]] bool combines_axes() const { return removes_axes() || is(OpKind::Scan); }
  // Tells whether it is a store that may hit one element more than once.
  [[nodiscard]] bool is_scatter() const {
    return is(OpKind::Store) && (index->has_indirect || combine != Combine::Assign || ordered);
  }
  // Tells whether it is a scatter that cares for no collision, as a write to a cache is.
  [[nodiscard]] bool is_indexed_store() const {
    return is_scatter() && combine == Combine::Assign && !ordered;
  }
};

// Lists the indirect values that `index` uses.
std::vector<ValueId> indirects_in(Expr index);

// Calls `visit` with each value that `op` uses.
template <class Visit>
void for_each_input(const Op& op, Visit visit) {
  for (const ValueId arg : op.args) {
    if (arg != kNone) visit(arg);
  }
  if (op.mask != kNone) visit(op.mask);
  if (!op.index->has_indirect) return;
  for (const ValueId value : indirects_in(op.index)) visit(value);
}

}  // namespace fw
