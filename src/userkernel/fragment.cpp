#include "userkernel/fragment.h"

#include <bit>
#include <charconv>

#include "support/containers.h"
#include "support/error.h"
#include "symbolic/polynomial.h"

namespace fw::triton {
namespace {

using Kind = Expr::Kind;

// Predicates of arith.cmpi.
constexpr int kUnequal = 1;
constexpr int kLess = 2;

std::string register_element(DType type) {
  return type == DType::Bool ? "i1" : std::string(name_of(ScalarFunction::register_for(type)));
}

std::string memory_element(DType type) {
  return is_float(type) && size_of(type) > 1 ? std::string(name_of(type))
                                             : cat("i", 8 * size_of(type));
}

Shape common_shape(const std::vector<Tile>& tiles) {
  Shape shape;
  for (const Tile& tile : tiles) {
    shape.resize(std::max(shape.size(), tile.shape.size()), 1);
    for (size_t dim = 0; dim < tile.shape.size(); ++dim)
      shape[dim] = std::max(shape[dim], tile.shape[dim]);
  }
  return shape;
}

std::string hexadecimal(uint64_t bits) {
  std::array<char, 20> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), bits, 16).ptr};
}

}  // namespace

std::string Tile::type() const {
  return shape.empty() ? element : cat("tensor<", join(shape, "x"), "x", element, ">");
}

Tile Additions::parameter_for(const Argument& argument, Parameter parameter, std::string element) {
  const auto found = std::ranges::find_if(arguments, [&](const Argument& other) {
    return other.kind == argument.kind && other.number == argument.number &&
           other.view == argument.view;
  });
  parameter.place = static_cast<int>(found - arguments.begin());
  if (found == arguments.end()) arguments.push_back(argument);
  for (const auto& [known, tile] : parameters) {
    if (known.place == parameter.place && tile.element == element) return tile;
  }
  Tile tile{cat("%fw_argument", parameters.size()), {}, std::move(element)};
  parameters.emplace_back(parameter, tile);
  return tile;
}

Tile Fragment::emit(std::string_view op, const std::vector<Tile>& operands,
                    std::string_view properties, Shape shape, std::string element) {
  Tile result{"", std::move(shape), std::move(element)};
  const std::string line =
      cat("\"", op, "\"(", join(operands, ", ", [](const Tile& tile) { return tile.name; }), ")",
          properties.empty() ? "" : cat(" <{", properties, "}>"), " : (",
          join(operands, ", ", [](const Tile& tile) { return tile.type(); }), ") -> ");
  if (result.element.empty()) {
    text_ += cat(line, "()\n");
    return result;
  }
  const auto [known, is_new] = names_.emplace(line + result.type(), cat("%fw", additions_.values));
  result.name = known->second;
  if (!is_new) return result;
  ++additions_.values;
  text_ += cat(result.name, " = ", known->first, "\n");
  return result;
}

Tile Fragment::broadcast(Tile value, const Shape& shape) {
  if (value.shape == shape) return value;
  return emit(value.shape.empty() ? "tt.splat" : "tt.broadcast", {value}, "", shape, value.element);
}

Tile Fragment::elementwise(std::string_view op, std::vector<Tile> operands, std::string element,
                           std::string_view properties) {
  const Shape shape = common_shape(operands);
  for (Tile& operand : operands) operand = broadcast(operand, shape);
  return emit(op, operands, properties, shape, std::move(element));
}

Tile Fragment::converted(std::string_view op, const Tile& value, std::string element) {
  return value.element == element ? value : elementwise(op, {value}, std::move(element));
}

Tile Fragment::compare(int predicate, const Tile& a, const Tile& b) {
  return elementwise("arith.cmpi", {a, b}, "i1", cat("predicate = ", predicate, " : i64"));
}

Tile Fragment::integer(int64_t value, const std::string& element) {
  if (element == "i32") value = static_cast<int32_t>(value);
  return emit("arith.constant", {}, cat("value = ", value, " : ", element), {}, element);
}

Tile Fragment::resized(const Tile& value, const std::string& element) {
  const bool grows = Type{{}, value.element}.bytes() < Type{{}, element}.bytes();
  return converted(grows ? "arith.extsi" : "arith.trunci", value, element);
}

Tile Fragment::constant(Scalar value, DType type) {
  const std::string element = register_element(type);
  if (!is_float(type)) return integer(value.integer(), element);
  const uint64_t bits = type == DType::F64
                            ? std::bit_cast<uint64_t>(value.real())
                            : std::bit_cast<uint32_t>(static_cast<float>(value.real()));
  return emit("arith.constant", {}, cat("value = 0x", hexadecimal(bits), " : ", element), {},
              element);
}

std::optional<Tile> Fragment::operand(const Access& access, int place) {
  if (place >= count(access.op->operands)) return std::nullopt;
  const Type& type = access.op->operand_types[place];
  return Tile{std::string(access.op->operands[place]), type.shape, std::string(type.element)};
}

std::optional<Tile> Fragment::mask() {
  if (!access_.is_through_descriptor())
    return operand(access_, access_.kind == Access::Kind::Read ? 1 : 2);
  std::optional<Tile> inside;
  for (const Expr term : access_.mask.terms) inside = both(inside, test(term));
  return inside;
}

std::optional<Tile> Fragment::both(std::optional<Tile> a, std::optional<Tile> b) {
  if (!a || !b) return a ? a : b;
  return elementwise("arith.andi", {*a, *b}, "i1");
}

Tile Fragment::axis(int id, const std::string& element) {
  if (id < kFirstLoopAxis)
    return resized(emit("tt.get_program_id", {}, cat("axis = ", id, " : i32"), {}, "i32"), element);
  if (id < kFirstLaneAxis) {
    const Operation& loop = *access_.loops[id - kFirstLoopAxis];
    const std::string type(loop.operand_types[0].element);
    const auto named = [&](std::string_view name) { return Tile{std::string(name), {}, type}; };
    const Tile gone = elementwise(
        "arith.subi", {named(loop.regions[0][0].arguments[0]), named(loop.operands[0])}, type);
    return resized(elementwise("arith.divsi", {gone, named(loop.operands[2])}, type), element);
  }
  const int dim = lane_axis(shape_, 0) - id;
  Tile lanes = emit("tt.make_range", {}, cat("end = ", shape_[dim], " : i32, start = 0 : i32"),
                    {shape_[dim]}, "i32");
  for (int other = 0; other < count(shape_); ++other) {
    if (other == dim) continue;
    Shape wider = lanes.shape;
    wider.insert(wider.begin() + other, 1);
    lanes = emit("tt.expand_dims", {lanes}, cat("axis = ", other, " : i32"), wider, "i32");
  }
  return resized(lanes, element);
}

Tile Fragment::atom(Expr e, const std::string& element) {
  if (e.is(Kind::Axis)) return axis(static_cast<int>(e->number), element);
  Tile a = number(e->operands[0], element);
  if (e.is(Kind::Within)) return a;
  const Tile b = number(e->operands[1], element);
  const auto apply = [&](std::string_view op, const Tile& x, const Tile& y) {
    return elementwise(op, {x, y}, element);
  };
  if (e.is(Kind::Min) || e.is(Kind::Max))
    return apply(e.is(Kind::Min) ? "arith.minsi" : "arith.maxsi", a, b);
  if (assumptions_.is_nonnegative(e->operands[0]))
    return apply(e.is(Kind::Div) ? "arith.divsi" : "arith.remsi", a, b);
  const Tile rest = apply("arith.remsi", apply("arith.addi", apply("arith.remsi", a, b), b), b);
  return e.is(Kind::Mod) ? rest : apply("arith.divsi", apply("arith.subi", a, rest), b);
}

Tile Fragment::number(Expr e, const std::string& element) {
  if (const auto value = e.constant()) return integer(*value, element);
  if (e.is_size()) {
    const DType type = element == "i32" ? DType::I32 : DType::I64;
    return additions_.parameter_for(Argument::of(e), {Parameter::Kind::Number, 0, type}, element);
  }
  std::vector<Tile> terms;
  for (const auto& [scale, variable] : by_variable(e)) {
    std::optional<Tile> term;
    if (scale != 1 || variable == 1) term = number(scale, element);
    for (const Expr factor : variable.factors()) {
      if (factor == 1) continue;
      const Tile value = atom(factor, element);
      term = term ? elementwise("arith.muli", {value, *term}, element) : value;
    }
    terms.push_back(term.value());
  }
  // Scalars go first, so that fewer sums are taken for each element.
  std::ranges::stable_sort(terms, {}, &Tile::shape);
  for (size_t i = 1; i < terms.size(); ++i)
    terms[0] = elementwise("arith.addi", {terms[0], terms[i]}, element);
  return terms[0];
}

Tile Fragment::index(Expr e) {
  bool is_narrow = assumptions_.fits(e, 32);
  for_each_part(e, [&](Expr part) {
    if (part.is_size() || part->operands.size() != 2 || part.is(Kind::Product)) return;
    for (const Expr operand : part->operands)
      is_narrow = is_narrow && assumptions_.fits(operand, 31);
  });
  return number(e, is_narrow ? "i32" : "i64");
}

// Writes `falling < rest`, the form in which Triton sees that neighbouring elements agree.
Tile Fragment::test(Expr nonnegative) {
  Expr falling = 0;
  for (const auto& [scale, variable] : by_variable(nonnegative)) {
    if (variable != 1 && scale->hint < 0) falling = falling - scale * variable;
  }
  const Tile a = index(falling);
  const Tile b = index(nonnegative + falling + 1);
  const std::string element = std::max(a.element, b.element);
  return compare(kLess, resized(a, element), resized(b, element));
}

Tile Fragment::call(const ScalarFunction& function, std::vector<Tile> operands) {
  push_unique(additions_.functions, function);
  for (Tile& operand : operands) {
    if (operand.element == "i1") operand = converted("arith.extui", operand, "i32");
  }
  const Tile result = elementwise(
      "tt.extern_elementwise", operands,
      std::string(name_of(ScalarFunction::register_for(function.result))),
      cat(R"(libname = "", libpath = "", pure = true, symbol = ")", function.name(), "\""));
  return function.result == DType::Bool ? compare(kUnequal, result, integer(0, "i32")) : result;
}

Tile Fragment::opaque(const Tile& value, DType type) {
  return is_float(type) ? call({OpKind::Cast, math_type(type), math_type(type)}, {value}) : value;
}

Tile Fragment::compute(const Op& op, const std::vector<Tile>& operands, DType operand_type) {
  const std::string element = register_element(op.dtype);
  if (op.is(OpKind::Constant)) return constant(op.literal, op.dtype);
  if (op.is(OpKind::Index)) return resized(index(op.index), element);
  if (op.is(OpKind::Test)) return test(op.index);
  if (op.is(OpKind::Select)) return elementwise("arith.select", operands, element);
  if (op.is(OpKind::And) && op.dtype == DType::Bool)
    return elementwise("arith.andi", operands, element);
  if (op.is(OpKind::Random)) {
    return call({op.kind, op.dtype, DType::I64, static_cast<int>(op.literal.integer())},
                {operands[0], resized(index(op.index), "i64")});
  }
  if (op.is(OpKind::Cast) && math_type(operand_type) == DType::F32) {
    if (op.dtype == DType::F32) return operands[0];
    if (is_half(op.dtype)) return unpacked(packed(operands[0], op.dtype), op.dtype);
  }
  return call({op.kind, op.dtype, operand_type}, operands);
}

Tile Fragment::unpacked(Tile stored, DType type) {
  stored = converted("tt.bitcast", stored, memory_element(type));
  if (type == DType::Bool) return compare(kUnequal, stored, integer(0, "i8"));
  if (is_half(type)) return converted("arith.extf", stored, "f32");
  if (is_narrow_float(type))
    return call({OpKind::Bitcast, type, DType::U8}, {converted("arith.extui", stored, "i32")});
  return converted(is_unsigned(type) ? "arith.extui" : "arith.extsi", stored,
                   register_element(type));
}

Tile Fragment::packed(Tile value, DType type) {
  if (is_half(type)) return converted("arith.truncf", value, memory_element(type));
  if (is_narrow_float(type)) value = call({OpKind::Bitcast, DType::U8, type}, {value});
  return converted(type == DType::Bool ? "arith.extui" : "arith.trunci", value,
                   memory_element(type));
}

Tile Fragment::address(const View& whole, DType type, Expr at) {
  const std::string pointer = cat("!tt.ptr<", memory_element(type), ">");
  return elementwise("tt.addptr",
                     {additions_.parameter_for(Argument::of(whole), {}, pointer), index(at)},
                     pointer);
}

Tile Fragment::load(const View& whole, DType type, Expr at, const std::optional<Tile>& mask) {
  std::vector<Tile> operands = {address(whole, type, at)};
  if (mask) operands.push_back(*mask);
  return elementwise("tt.load", operands, memory_element(type),
                     cat("operandSegmentSizes = array<i32: 1, ", mask ? 1 : 0, ", 0>"));
}

void Fragment::store(const View& whole, DType type, Expr at, Tile value,
                     const std::optional<Tile>& mask) {
  std::vector<Tile> operands = {broadcast(address(whole, type, at), shape_), std::move(value)};
  if (mask) operands.push_back(*mask);
  elementwise("tt.store", operands, "");
}

void Fragment::stand_in_for_load(Tile stored) {
  const std::string element(access_.type().element);
  if (const auto live = mask()) {
    // Without `other`, Triton's masked elements come out as 0, and kernels rely on it.
    const auto other = operand(access_, 2);
    const Tile otherwise = other.value_or(integer(0, cat("i", 8 * access_.type().bytes())));
    stored = elementwise("arith.select",
                         {*live, stored, converted("tt.bitcast", otherwise, stored.element)},
                         stored.element);
  }
  stored = broadcast(stored, shape_);
  text_ += cat(access_.op->results[0], " = \"tt.bitcast\"(", stored.name, ") : (", stored.type(),
               ") -> ", Tile{"", shape_, element}.type(), "\n");
}

}  // namespace fw::triton
