#include "codegen/cuda/bit_fields.h"

#include <bit>

namespace fw {
namespace {

// A field of seven bits less this still fits the narrowest signed type.
constexpr int64_t kLargestZeroPoint = 64;

std::optional<int64_t> at_element(Expr index, int element) {
  return substitute(index,
                    [&](Expr variable) {
                      return variable.is(Expr::Kind::Axis) && variable->number == 0 ? Expr(element)
                                                                                    : variable;
                    })
      .constant();
}

// Gives an integer that depends on nothing but the element's place in its vector, if it is small.
std::optional<int64_t> known_integer(const Loop& loop, const Point& point, ValueId value,
                                     int element) {
  const Op& op = loop.ops[value];
  const auto operand = [&](int arg) { return known_integer(loop, point, op.args[arg], element); };
  std::optional<int64_t> found;
  if (op.is(OpKind::Constant) && !is_float(op.dtype)) found = op.literal.integer();
  if (op.is(OpKind::Index) || op.is(OpKind::Test))
    found = at_element(substitute_axes(op.index, point.coordinates), element);
  if (op.is(OpKind::Test) && found) return *found >= 0;
  if (op.is(OpKind::Cast) && is_integer(op.dtype)) found = operand(0);
  if (op.is(OpKind::Mul) || op.is(OpKind::Add)) {
    const auto a = operand(0);
    const auto b = operand(1);
    if (a && b) found = op.is(OpKind::Mul) ? *a * *b : *a + *b;
  }
  return found >= 0 && found <= INT8_MAX ? found : std::nullopt;
}

}  // namespace

std::optional<BitField> bit_field_of(const Loop& loop, const Point& point, ValueId value,
                                     int element) {
  const Op& op = loop.ops[value];
  const auto known = [&](int arg) { return known_integer(loop, point, op.args[arg], element); };
  const auto traced = [&](int arg) { return bit_field_of(loop, point, op.args[arg], element); };
  const int bits = 8 * size_of(op.dtype);
  if (!is_integer(op.dtype)) return std::nullopt;
  if (op.is(OpKind::Load)) {
    const auto lane = point.values[value].lane;
    const auto place = lane ? at_element(*lane, element) : std::nullopt;
    if (!place) return std::nullopt;
    return BitField{value, static_cast<int>(*place) * bits, bits, !is_unsigned(op.dtype)};
  }
  if (op.is(OpKind::Select)) {
    const auto holds = known(0);
    return holds ? traced(*holds != 0 ? 1 : 2) : std::nullopt;
  }
  auto field = op.args[0] == kNone ? std::nullopt : traced(0);
  if (!field || field->addend != 0) return std::nullopt;
  if (op.is(OpKind::Cast)) {
    const bool fits = is_unsigned(op.dtype) ? !field->is_signed && field->width <= bits
                                            : field->width <= bits - (field->is_signed ? 0 : 1);
    return fits ? field : std::nullopt;
  }
  const auto number = static_cast<int>(op.args[1] == kNone ? -1 : known(1).value_or(-1));
  if (number < 0) return std::nullopt;
  if (op.is(OpKind::ShiftRight) && number < field->width)
    return BitField{field->load, field->first + number, field->width - number, field->is_signed};
  const int masked = std::countr_one<unsigned>(number);
  if (op.is(OpKind::And) && masked > 0 && number >> masked == 0 && masked <= field->width)
    return BitField{field->load, field->first, masked, false};
  field->addend = -number;
  const bool subtracts = op.is(OpKind::Sub) && !is_unsigned(op.dtype) && field->width < 8 &&
                         number <= kLargestZeroPoint;
  return subtracts ? field : std::nullopt;
}

}  // namespace fw
