#include "lower/body.h"

#include <cmath>

#include "support/containers.h"
#include "support/error.h"

namespace fw {

Position unflattened(Expr flat, const std::vector<Expr>& sizes) {
  const Layout rows = Layout::contiguous(sizes);
  Position at;
  for (int dim = 0; dim < rows.rank(); ++dim) {
    const Expr steps = floor_div(flat, rows.strides[dim]);
    at.push_back(dim == 0 ? steps : mod(steps, sizes[dim]));
  }
  return at;
}

DType type_of_positions(Expr extent) {
  return extent->range.high <= INT32_MAX ? DType::I32 : DType::I64;
}

Position with(Position at, int dim, Expr coordinate) {
  at[dim] = coordinate;
  return at;
}

Tensor Tensor::narrowed(int dim, Expr start, Expr length, Expr step) const {
  Tensor part = *this;
  part.offset += start * strides[dim];
  part.sizes[dim] = length;
  part.strides[dim] *= step;
  return part;
}

Tensor Tensor::unsqueezed(int dim) const {
  Tensor wider = *this;
  wider.sizes.insert(wider.sizes.begin() + dim, 1);
  wider.strides.insert(wider.strides.begin() + dim, 1);
  return wider;
}

DType Value::dtype() const { return body->builder().op(id).dtype; }
Value Value::to(DType type) const { return body->cast(*this, type); }
Value Value::like(double number) const { return body->constant(number, dtype()); }

Value apply(OpKind kind, Value x) { return x.body->wrap(x.body->builder().apply(kind, x.id)); }

Value apply(OpKind kind, Operand a, Operand b) {
  const Value left = a.as(b.value);
  const Value right = b.as(a.value);
  if (left.dtype() == DType::Bool) {
    if (kind == OpKind::Add || kind == OpKind::Max) kind = OpKind::Or;
    if (kind == OpKind::Mul || kind == OpKind::Min) kind = OpKind::And;
    if (kind == OpKind::Lt) return ~left & right;
    if (kind == OpKind::Le) return ~left | right;
  }
  return left.body->wrap(left.body->builder().apply(kind, left.id, right.id));
}

Value bitcast(Value x, DType type) {
  return x.body->wrap(x.body->builder().add(
      {.kind = OpKind::Bitcast, .dtype = type, .args = {x.id, kNone, kNone}}));
}

Value select(Value condition, Operand yes, Operand no) {
  if (!condition) return yes.as(no.value);
  Body& body = *condition.body;
  return body.wrap(
      body.builder().apply(OpKind::Select, condition.id, yes.as(no.value).id, no.as(yes.value).id));
}

Value fused_multiply_add(Value a, Operand b, Operand c) {
  if (!is_float(a.dtype())) return a * b + c;
  return a.body->wrap(a.body->builder().apply(OpKind::Fma, a.id, b.as(a).id, c.as(a).id));
}

Value is_infinite(Value x) { return is_float(x.dtype()) ? equal(abs(x), HUGE_VAL) : is_nan(x); }

Value sign(Value x) {
  return x.dtype() == DType::Bool ? x : (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
}

Value Body::cast(Value value, DType type) {
  if (type == DType::E4M3 && value.dtype() != type && !saturates_e4m3_) {
    // Up to here, numbers round down to the largest.
    constexpr double kLastToRoundDown = 464;
    value = value.to(DType::F32);
    value = select(abs(value) > kLastToRoundDown, std::nan(""), value);
  }
  return wrap(builder_.cast(value.id, type));
}

Value Body::constant(double number, DType type) {
  return constant(convert(Scalar::of_real(number), DType::F64, type), type);
}

Value Body::index(Expr e, DType type) {
  const bool fits = type == DType::I32 || (e->range.low >= INT32_MIN && e->range.high <= INT32_MAX);
  const DType exact = fits && type != DType::I64 ? DType::I32 : DType::I64;
  return wrap(builder_.add({.kind = OpKind::Index, .dtype = exact, .index = e})).to(type);
}

Value Body::is_nonnegative(Expr e) {
  return wrap(builder_.add({.kind = OpKind::Test, .index = e}));
}

Value Body::is_in_range(Expr e, Expr extent) {
  return is_nonnegative(e) & is_nonnegative(extent - 1 - e);
}

Value Body::load(const Tensor& tensor, const Position& at, Value mask) {
  ensure(count(at) >= tensor.rank(), "a load has too few coordinates");
  const Position own(at.end() - tensor.rank(), at.end());
  const Op op{.kind = OpKind::Load,
              .dtype = tensor.dtype,
              .mask = unless_empty(own, mask).id,
              .buffer = tensor.buffer,
              .index = tensor.address(own)};
  const Value value = tensor.numel() == 0 ? constant(0, tensor.dtype) : wrap(builder_.add(op));
  // An address has no use for a coordinate along which the tensor is broadcast.
  for (const Expr coordinate : own) builder_.keep_checks_of(coordinate, value.id);
  return value;
}

void Body::store(const Tensor& tensor, const Position& at, Value value) {
  ensure(count(at) == tensor.rank(), "a store has the wrong number of coordinates");
  AxisSet axes = 0;
  for (const Expr coordinate : at) axes |= coordinate->axes;
  builder_.add({.kind = OpKind::Store,
                .dtype = tensor.dtype,
                .args = {value.to(tensor.dtype).id, kNone, kNone},
                .buffer = tensor.buffer,
                .index = tensor.address(at),
                .axes = axes});
}

bool Body::scatter(const Tensor& tensor, const Position& at, Value value, Combine combine,
                   bool ordered, Value mask) {
  return kNone != builder_.add({.kind = OpKind::Store,
                                .dtype = tensor.dtype,
                                .combine = combine,
                                .ordered = ordered,
                                .args = {value.to(tensor.dtype).id, kNone, kNone},
                                .mask = unless_empty(at, mask).id,
                                .buffer = tensor.buffer,
                                .index = tensor.address(at),
                                .axes = builder_.loop().all_axes()});
}

Expr Body::checked(Value position, Expr size, Negatives negatives, std::string_view what,
                   Value mask) {
  position = position.to(DType::I64);
  if (negatives == Negatives::Wrap)
    position = select(position < 0, position + index(size), position);
  return as_index(position, size, cat(what, ": index out of range"), mask);
}

Expr Body::computed(Value position, Expr size) {
  if (position.dtype() != DType::I32)
    position = position.to(is_float(position.dtype()) ? type_of_positions(size) : DType::I64);
  return as_index(position, size, "", {});
}

Expr Body::as_index(Value position, Expr size, const std::string& message, Value mask) {
  const ValueId id = builder_.add({.kind = OpKind::CheckIndex,
                                   .dtype = position.dtype(),
                                   .args = {position.id, kNone, kNone},
                                   .mask = mask.id,
                                   .index = size,
                                   .message = intern_message(message)});
  // An address does not use a coordinate that can only be 0.
  if (!message.empty() && !is_less(1, size)) builder_.keep_check(id);
  return Expr::indirect(id, size);
}

Value Body::unless_empty(const Position& at, Value mask) {
  for (const Expr coordinate : at) {
    for_each_part(coordinate, [&](Expr part) {
      if (part.is(Expr::Kind::Indirect) && !is_less(0, part->operands.back())) {
        mask = mask & is_nonnegative(part->operands.back() - 1);
      }
    });
  }
  return mask;
}

void Body::require(Value condition, std::string_view message) {
  builder_.add({.kind = OpKind::Assert,
                .args = {condition.id, kNone, kNone},
                .axes = builder_.op(condition.id).support,
                .message = intern_message(message)});
}

Value Body::random(const Tensor& seed, Expr element, int bits) {
  return wrap(builder_.add({.kind = OpKind::Random,
                            .dtype = DType::I32,
                            .args = {load(seed, {}).id, kNone, kNone},
                            .index = element,
                            .literal = Scalar::of_integer(bits)}));
}

Value Body::scan(Combine combine, Value value, int axis) {
  return wrap(builder_.add({.kind = OpKind::Scan,
                            .dtype = value.dtype(),
                            .combine = combine,
                            .args = {value.id, kNone, kNone},
                            .axes = axis_bit(axis)}));
}

Window::Window(Body& body, const std::vector<Expr>& sizes, int64_t most_unrolled)
    : body_(body), points_(1) {
  const int64_t points = product(sizes).constant().value_or(0);
  if (points > 0 && points <= most_unrolled) {
    points_ = points_within(sizes);
  } else {
    std::tie(points_[0], axes_) = body.builder().add_axes(sizes);
  }
}

Value Window::fold(Combine combine, const Element& element) const {
  Value total = element(points_[0]);
  if (axes_ != 0) {
    return body_.wrap(body_.builder().add({.kind = OpKind::Reduce,
                                           .dtype = total.dtype(),
                                           .combine = combine,
                                           .args = {total.id, kNone, kNone},
                                           .axes = axes_}));
  }
  if (combine == Combine::Mean) {
    // Counting from the first element makes the mean of equal elements exact, as Welford's is.
    const auto from_first = [&](const Position& at) { return element(at) - total; };
    return points_.size() == 1 ? total : total + fold(Combine::Sum, from_first) / count(points_);
  }
  if (combine == Combine::M2) {
    const Value mean = fold(Combine::Mean, element);
    return fold(Combine::Sum,
                [&](const Position& at) { return (element(at) - mean) * (element(at) - mean); });
  }
  if (combine == Combine::Sum) total = 0 + total;  // A sum of negative zeros is +0.
  constexpr std::array kSteps = {OpKind::Add, OpKind::Mul, OpKind::Max, OpKind::Min};
  const OpKind step = kSteps.at(static_cast<size_t>(combine) - static_cast<size_t>(Combine::Sum));
  for (size_t i = 1; i < points_.size(); ++i) total = apply(step, total, element(points_[i]));
  return total;
}

Value Window::find(Combine combine, const Element& element, const Element& position) const {
  Value best = element(points_[0]);
  Value where = position(points_[0]);
  if (axes_ != 0) {
    return body_.wrap(body_.builder().add({.kind = OpKind::Reduce,
                                           .dtype = where.dtype(),
                                           .combine = combine,
                                           .args = {best.id, where.id, kNone},
                                           .axes = axes_}));
  }
  for (size_t i = 1; i < points_.size(); ++i) {
    const Value next = element(points_[i]);
    Value wins = combine == Combine::ArgMax ? next > best : next < best;
    if (is_float(next.dtype())) wins = wins | (is_nan(next) & ~is_nan(best));
    best = select(wins, next, best);
    where = select(wins, position(points_[i]), where);
  }
  return where;
}

}  // namespace fw
