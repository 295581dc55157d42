#include "codegen/body.h"

#include <bit>
#include <cmath>

#include "codegen/index_text.h"
#include "support/containers.h"
#include "support/error.h"
#include "symbolic/magnitude.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

struct FoldSpelling {
  std::string_view type;
  std::string_view result;
};

FoldSpelling spelling_of(Combine combine) {
  switch (combine) {
    case Combine::Sum: return {"Sum", "value"};
    case Combine::Prod: return {"Prod", "value"};
    case Combine::Max: return {"Max", "value"};
    case Combine::Min: return {"Min", "value"};
    case Combine::LogAddExp: return {"LogAddExp", "value"};
    case Combine::RoughLogAddExp: return {"RoughLogAddExp", "value"};
    case Combine::Sort: return {"Min", "value"};  // Its start pads a row.
    case Combine::ArgMax: return {"ArgMax", "position"};
    case Combine::ArgMin: return {"ArgMin", "position"};
    case Combine::Mean: return {"Welford", "mean"};
    case Combine::M2: return {"Welford", "deviations"};
    case Combine::OnlineMax: return {"Softmax", "peak"};
    case Combine::SumExp: return {"Softmax", "sum()"};
    case Combine::Assign: break;
  }
  bug("an assignment has no accumulator");
}

}  // namespace

Point::Point(const Loop& loop, std::string suffix)
    : suffix(std::move(suffix)),
      variables{"e"},
      coordinates(loop.extents.size()),
      is_first(loop.extents.size()),
      values(loop.ops.size()) {}

Point Point::nested(std::string_view more_suffix) const {
  Point inner = *this;
  inner.suffix += more_suffix;
  return inner;
}

Expr Point::variable(std::string name, Expr extent) {
  variables.push_back(std::move(name));
  return Expr::axis(count(variables) - 1, extent);
}

Expr Point::at_first_element(Expr index) {
  return substitute(index, [](Expr variable) {
    return variable.is(Kind::Axis) && variable->number == 0 ? Expr(0) : variable;
  });
}

std::vector<ValueId> BodyEmitter::missing(const Point& point,
                                          const std::vector<ValueId>& roots) const {
  std::vector<bool> needed(loop.ops.size());
  for (const ValueId root : roots) needed[root] = true;
  std::vector<ValueId> found;
  for (ValueId value = loop.size() - 1; value >= 0; --value) {
    if (!needed[value] || point.knows(value)) continue;
    found.push_back(value);
    for_each_input(loop.ops[value], [&](ValueId input) { needed[input] = true; });
  }
  std::ranges::reverse(found);
  return found;
}

void BodyEmitter::emit(Point& point, const std::vector<ValueId>& roots) {
  auto values = missing(point, roots);
  // A store may overwrite what the loop loads, so the loads all come first.
  std::stable_partition(values.begin(), values.end(),
                        [&](ValueId id) { return !loop.ops[id].is(OpKind::Store); });
  for (const ValueId value : values) {
    ensure(!loop.ops[value].is(OpKind::Reduce) || plan.passes.is_subrow_reduction(loop.ops[value]),
           "a reduction is used before its pass");
    const Op& op = loop.ops[value];
    const bool pads_with_zeros =
        op.is(OpKind::Select) && point.values[op.args[1]].is_zero_if_masked &&
        loop.ops[op.args[1]].is(OpKind::Load) && loop.ops[op.args[1]].mask == op.args[0] &&
        loop.ops[op.args[2]].is(OpKind::Constant) && loop.ops[op.args[2]].literal == Scalar();
    point.values[value] =
        pads_with_zeros ? point.values[op.args[1]] : emit_op(point, instantiate(point, value));
  }
}

void BodyEmitter::take_shortcuts(Point& point, const std::vector<ValueId>& shortcuts,
                                 bool in_whole_tile) {
  for (const ValueId shortcut : shortcuts) {
    const ValueId branch = loop.ops[shortcut].args[in_whole_tile ? 1 : 2];
    emit(point, {branch});
    point.values[shortcut] = point.values[branch];
  }
}

void BodyEmitter::hoist(Point& point, const std::vector<ValueId>& roots, AxisSet axes) {
  auto values = missing(point, roots);
  std::erase_if(values, [&](ValueId id) {
    return loop.ops[id].is_effect() || (loop.ops[id].support & axes) != 0;
  });
  emit(point, values);
}

BodyEmitter::Instance BodyEmitter::instantiate(const Point& point, ValueId id) const {
  const Op& op = loop.ops[id];
  Expr index = substitute_axes(op.index, point.coordinates);
  const auto has_element = [](Expr e) { return has_axis(e->axes, 0); };
  if (op.is(OpKind::Test) && has_element(index) &&
      !has_element(floor_div(index, point.vector_width))) {
    index = floor_div(index, point.vector_width);  // The boundary falls between vectors.
  }
  bool is_irregular = op.mask != kNone && point.values[op.mask].per_element;
  for (const ValueId value : indirects_in(op.index))
    is_irregular |= point.values[value].per_element;
  Spread spread = has_element(index) || is_irregular ? Spread::Scattered : Spread::Uniform;
  if (!is_irregular && stride_along(index, 0) == 1) spread = Spread::Contiguous;

  bool per_element =
      spread != Spread::Uniform || (point.vector_width > 1 && has_axis(op.axes, point.vector_axis));
  for_each_input(op, [&](ValueId input) { per_element |= point.values[input].per_element; });
  per_element |= op.is(OpKind::Scan) && point.vector_width > 1;
  return {id,     op,         cat("v", id, point.suffix), index, Point::at_first_element(index),
          spread, per_element};
}

std::vector<ValueId> BodyEmitter::work_of(int pass) const {
  std::vector<ValueId> work;
  for (const ValueId root : plan.passes.roots[pass]) {
    if (loop.ops[root].is_effect()) {
      work.push_back(root);
    } else {
      for_each_input(loop.ops[root], [&](ValueId input) { work.push_back(input); });
    }
  }
  return work;
}

std::vector<Accumulator> BodyEmitter::accumulators_of(int pass) const {
  return accumulators_among(plan.passes.roots[pass], false);
}

std::vector<Accumulator> BodyEmitter::column_accumulators(int pass) const {
  if (pass != kNone) return accumulators_among(plan.passes.roots[pass], true);
  std::vector<Accumulator> all;
  for (const auto& roots : plan.passes.roots) extend(all, accumulators_among(roots, true));
  return all;
}

std::vector<Accumulator> BodyEmitter::accumulators_among(std::vector<ValueId> roots,
                                                         bool along_columns) const {
  std::erase_if(roots, [&](ValueId root) {
    const Op& op = loop.ops[root];
    return op.is_effect() || plan.passes.is_column_reduction(op) != along_columns;
  });
  return accumulators_for(roots);
}

std::vector<Accumulator> BodyEmitter::accumulators_for(
    const std::vector<ValueId>& reductions) const {
  std::vector<Accumulator> found;
  for (const ValueId root : reductions) {
    const Op& op = loop.ops[root];
    const auto shared = std::ranges::find_if(found, [&](const Accumulator& other) {
      const Op& first = loop.ops[other.first];
      return first.args == op.args && first.axes == op.axes &&
             spelling_of(first.combine).type == spelling_of(op.combine).type;
    });
    if (shared != found.end()) {
      shared->results.push_back(root);
    } else {
      found.push_back({cat("a", root), root, {root}});
    }
  }
  return found;
}

std::vector<ValueId> BodyEmitter::scans_of(const Point& point, int pass) const {
  auto values = missing(point, work_of(pass));
  std::erase_if(values, [&](ValueId value) { return !loop.ops[value].is(OpKind::Scan); });
  return values;
}

std::string BodyEmitter::text_of(Expr e, const Point& point) const {
  largest_index_ = std::max(largest_index_, magnitude(e));
  return index_text(e, point.variables, [&](ValueId id) { return scalar_of(point.values[id]); });
}

Expr BodyEmitter::declare(Point& point, std::string_view name, const std::string& value,
                          Expr extent) {
  if (extent == 1) return 0;
  out.line("const idx ", name, point.suffix, " = ", value, ";");
  return point.variable(cat(name, point.suffix), extent);
}

void BodyEmitter::locate(Point& point, Expr flat, const std::vector<int>& axes) {
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Expr extent = vector_count(loop, mapping, {axis});
    const Expr inner =
        vector_count(loop, mapping, {axes.begin() + static_cast<int>(i) + 1, axes.end()});
    Expr position = floor_div(flat, inner);
    if (i > 0) position = mod(position, extent);
    if (!position.is(Kind::Axis) || position->operands[0] != extent) {
      position = declare(point, cat("i", axis), text_of(position, point), extent);
    }
    point.coordinates[axis] = position;
    point.is_first[axis] = position == 0 ? "" : cat(text_of(position, point), " == 0");
    if (axis != mapping.vector_axis) continue;
    point.vector_axis = axis;
    point.vector_width = mapping.vector_width;
    locate_vector(point, position, substitute_axes(mapping.shift, point.coordinates));
  }
}

void BodyEmitter::locate_vector(Point& point, Expr vector, Expr shift) const {
  point.coordinates[point.vector_axis] = vector * point.vector_width + point.element() - shift;
  point.is_first[point.vector_axis] = vector == 0 ? "" : cat(text_of(vector, point), " == 0");
}

Expr BodyEmitter::position_among(const Point& point, const std::vector<int>& axes) const {
  Expr position = 0;
  for (const int axis : axes) position = position * loop.extents[axis] + point.coordinates[axis];
  return position;
}

std::string tag_of(DType dtype) {
  return cat("fw::", dtype == DType::Bool ? "boolean" : name_of(dtype));
}

std::string BodyEmitter::pointer_to(BufferId id, bool may_restrict) const {
  const bool is_shared = kernel.buffers[id].reuses != kNone ||
                         std::ranges::count(kernel.buffers, id, &Buffer::reuses) > 0;
  return cat(kernel.writes(id) ? "" : "const ", tag_of(kernel.buffers[id].dtype),
             is_shared || !may_restrict ? "* b" : "* __restrict__ b", id);
}

std::string BodyEmitter::accumulator_type(const Op& reduction, int vector_width) const {
  const std::string position =
      reduction.args[1] == kNone ? "" : cat(", ", type_of(reduction.dtype, vector_width));
  return cat("fw::", spelling_of(reduction.combine).type, "<",
             type_of(loop.ops[reduction.args[0]].dtype, vector_width), position, ">");
}

int BodyEmitter::bytes_per_element(const Accumulator& accumulator) const {
  const Op& reduction = loop.ops[accumulator.first];
  const int field =
      std::max({4, size_of(reduction.dtype), size_of(loop.ops[reduction.args[0]].dtype)});
  if (reduction.combine == Combine::Mean || reduction.combine == Combine::M2) return 3 * field;
  return reduction.combine > Combine::Min ? 2 * field : field;
}

std::string BodyEmitter::result_of(const Op& reduction, const std::string& state) {
  return cat(state, ".", spelling_of(reduction.combine).result);
}

std::string BodyEmitter::literal_of(const Op& constant) {
  if (!is_float(constant.dtype)) {
    const int64_t value = constant.literal.integer();
    return value == INT64_MIN ? "(-9223372036854775807 - 1)" : cat(value);
  }
  const double value = constant.literal.real();
  if (!std::isfinite(value)) {
    return cat("fw::f32_from_bits(", std::bit_cast<uint32_t>(static_cast<float>(value)), "u)");
  }
  const std::string digits = shortest_decimal(value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string spell(OpKind kind, DType result, DType operand,
                  const std::vector<std::string>& operands) {
  if (kind == OpKind::Shortcut) return operands[2];
  const std::string list = join(operands, ", ");
  if (kind == OpKind::Cast || kind == OpKind::Bitcast)
    return cat("fw::", info(kind).name, "<", tag_of(result), ", ", tag_of(operand), ">(", list,
               ")");
  if (is_float(result) && kind >= OpKind::Add && kind <= OpKind::Div) {
    const char sign =
        std::string_view("+-*/")[static_cast<size_t>(kind) - static_cast<size_t>(OpKind::Add)];
    return cat(operands[0], " ", sign, " ", operands[1]);
  }
  return cat(info(kind).domain == Domain::Bits ? "fw::bit_" : "fw::", info(kind).name, "(", list,
             ")");
}

std::string BodyEmitter::spell(const Op& op, const std::vector<std::string>& operands) const {
  return fw::spell(op.kind, op.dtype, loop.ops[op.args[0]].dtype, operands);
}

std::vector<std::string> BodyEmitter::conditions_of(const Point& point, const Op& effect) const {
  std::vector<std::string> conditions;
  if (!point.valid.empty()) conditions.push_back(point.valid);
  for (const int axis : axes_in(loop.all_axes() & ~effect.axes)) {
    if (!point.is_first[axis].empty()) push_unique(conditions, point.is_first[axis]);
  }
  return conditions;
}

}  // namespace fw
