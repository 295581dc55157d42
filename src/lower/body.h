#pragma once

#include <functional>

#include "ir/builder.h"
#include "ir/program.h"

// What lowering rules write loop bodies with.
namespace fw {

using Position = std::vector<Expr>;

// Gives the position of element number `flat`, counting in row-major order.
Position unflattened(Expr flat, const std::vector<Expr>& sizes);
// Gives i32 if the extent fits, which is cheaper to compare and to reduce, and else i64.
DType type_of_positions(Expr extent);
// Gives `at` with one coordinate replaced.
Position with(Position at, int dim, Expr coordinate);

struct Tensor : View {
  DType dtype = DType::F32;
  DeviceId device = kCpu;

  // These make views, which cost nothing.
  [[nodiscard]] Tensor narrowed(int dim, Expr start, Expr length, Expr step = 1) const;
  [[nodiscard]] Tensor unsqueezed(int dim) const;
  // Views a rank-0 tensor as one of rank 1, for operators that treat it so.
  [[nodiscard]] Tensor with_a_dimension() const { return rank() == 0 ? unsqueezed(0) : *this; }
};

class Body;

// A value in a body. In arithmetic, a plain number takes the other operand's type.
struct Value {
  Body* body = nullptr;
  ValueId id = kNone;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Value to(DType type) const;
  // Rounds to `type`, and widens again if that is a storage type.
  [[nodiscard]] Value rounded_to(DType type) const { return to(type).to(math_type(type)); }
  [[nodiscard]] Value like(double number) const;
  explicit operator bool() const { return id != kNone; }
};

// A Value or a plain number.
struct Operand {
  Operand(Value value) : value(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number(number) {}  // NOLINT(google-explicit-constructor)
  [[nodiscard]] Value as(Value other) const { return value ? value : other.like(number); }

  Value value;
  double number = 0;
};

Value apply(OpKind kind, Value x);
// On bools, Add and Max mean or, Mul and Min mean and.
Value apply(OpKind kind, Operand a, Operand b);
Value bitcast(Value x, DType type);
Value select(Value condition, Operand yes, Operand no);
Value fused_multiply_add(Value a, Operand b, Operand c);

inline Value operator+(Operand a, Operand b) { return apply(OpKind::Add, a, b); }
inline Value operator-(Operand a, Operand b) { return apply(OpKind::Sub, a, b); }
inline Value operator*(Operand a, Operand b) { return apply(OpKind::Mul, a, b); }
inline Value operator/(Operand a, Operand b) { return apply(OpKind::Div, a, b); }
inline Value operator<(Operand a, Operand b) { return apply(OpKind::Lt, a, b); }
inline Value operator<=(Operand a, Operand b) { return apply(OpKind::Le, a, b); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value equal(Operand a, Operand b) { return apply(OpKind::Eq, a, b); }
inline Value unequal(Operand a, Operand b) { return apply(OpKind::Ne, a, b); }
inline Value minimum(Operand a, Operand b) { return apply(OpKind::Min, a, b); }
inline Value maximum(Operand a, Operand b) { return apply(OpKind::Max, a, b); }
inline Value operator-(Value x) { return apply(OpKind::Neg, x); }
inline Value operator~(Value x) { return apply(OpKind::Not, x); }
inline Value operator|(Value a, Value b) { return apply(OpKind::Or, a, b); }
// An unset Value stands for true, so masks can be built up from nothing.
inline Value operator&(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  return apply(OpKind::And, a, b);
}
inline Value abs(Value x) { return apply(OpKind::Abs, x); }
inline Value exp(Value x) { return apply(OpKind::Exp, x); }
inline Value log(Value x) { return apply(OpKind::Log, x); }
inline Value log1p(Value x) { return apply(OpKind::Log1p, x); }
inline Value sqrt(Value x) { return apply(OpKind::Sqrt, x); }
inline Value tanh(Value x) { return apply(OpKind::Tanh, x); }
inline Value is_nan(Value x) { return unequal(x, x); }
Value is_infinite(Value x);
Value sign(Value x);
inline Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }

enum class Negatives : uint8_t { Wrap, Raise };

class Body {
 public:
  Body(DeviceId device, const std::vector<Expr>& sizes, bool saturates_e4m3)
      : builder_(device, sizes), saturates_e4m3_(saturates_e4m3) {}
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  LoopBuilder& builder() { return builder_; }
  Value wrap(ValueId id) { return {this, id}; }

  Value cast(Value value, DType type);
  Value constant(double number, DType type);
  Value constant(Scalar value, DType type) { return wrap(builder_.constant(value, type)); }
  Value index(Expr e, DType type = DType::I64);
  Value narrow_index(Expr e, Expr extent) { return index(e, type_of_positions(extent)); }
  Value is_nonnegative(Expr e);
  Value is_in_range(Expr e, Expr extent);

  // `at` is aligned with the tensor's last dimensions, and broadcasts.
  Value load(const Tensor& tensor, const Position& at, Value mask = {});
  // Loads, and widens to the type that arithmetic is done in.
  Value read(const Tensor& tensor, const Position& at, Value mask = {}) {
    return load(tensor, at, mask).to(math_type(tensor.dtype));
  }
  void store(const Tensor& tensor, const Position& at, Value value);
  // Stores at a position that data chooses. Returns false if the mask never holds.
  bool scatter(const Tensor& tensor, const Position& at, Value value, Combine combine, bool ordered,
               Value mask = {});

  // Raises at run time, naming `what`, unless `position` lies in [0, size).
  Expr checked(Value position, Expr size, Negatives negatives, std::string_view what,
               Value mask = {});
  // Turns a position that the body has computed into an index. Outside [0, size) it is 0.
  Expr computed(Value position, Expr size);
  // Raises `message` at run time if `condition` is false at any point of the body.
  void require(Value condition, std::string_view message);
  // Gives a uniform integer in [0, 2^bits).
  Value random(const Tensor& seed, Expr element, int bits);
  Value scan(Combine combine, Value value, int axis);

 private:
  Expr as_index(Value position, Expr size, const std::string& message, Value mask);
  // A position that data chose is 0 if it is bad, and an empty dimension lacks even that.
  Value unless_empty(const Position& at, Value mask);

  LoopBuilder builder_;
  bool saturates_e4m3_;
};

// Further axes to reduce over. A few points are unrolled, which leaves the body pointwise.
class Window {
 public:
  using Element = std::function<Value(const Position&)>;

  Window(Body& body, const std::vector<Expr>& sizes, int64_t most_unrolled = 8);

  [[nodiscard]] bool is_unrolled() const { return axes_ == 0; }
  // An unrolled window lists its points in row-major order.
  [[nodiscard]] const std::vector<Position>& points() const { return points_; }
  [[nodiscard]] Value fold(Combine combine, const Element& element) const;
  // Gives the `position` of the best element. Positions must grow in row-major order.
  [[nodiscard]] Value find(Combine combine, const Element& element, const Element& position) const;

 private:
  Body& body_;
  std::vector<Position> points_;
  AxisSet axes_ = 0;
};

}  // namespace fw
