#include "codegen/cpu/cpu_body.h"

#include "support/containers.h"

namespace fw {
std::string CpuBody::live_count(const Point& point) {
  return point.live.empty() ? cat(point.vector_width) : point.live;
}

std::string CpuBody::count_argument(const Point& point) {
  return point.live.empty() ? "" : ", " + point.live;
}

std::string CpuBody::type_of(DType dtype, int vector_width) const {
  return cat("fw::vec<", tag_of(dtype == DType::Bool ? DType::I32 : math_type(dtype)), ", ",
             vector_width, ">");
}

std::string CpuBody::widened(const Point& point, const Named& value) {
  return value.per_element || point.vector_width == 1
             ? value.text
             : cat("fw::splat<", point.vector_width, ">(", value.text, ")");
}

std::string CpuBody::operand(const Point& point, const Instance& it, ValueId value) const {
  return it.per_element ? widened(point, point.values[value]) : point.values[value].text;
}

void CpuBody::accumulate(const Point& point, const Accumulator& accumulator,
                         const std::string& state) {
  const Op& reduction = loop.ops[accumulator.first];
  std::string operands = widened(point, point.values[reduction.args[0]]);
  if (reduction.args[1] != kNone)
    operands += ", " + widened(point, point.values[reduction.args[1]]);
  if (point.live.empty() || !mapping.is_along_rows() ||
      plan.passes.is_column_reduction(reduction)) {
    out.line(state, ".add(", operands, ");");
  } else {
    out.line("fw::add_first(", point.live, ", ", state, ", ", operands, ");");
  }
}

void CpuBody::fetch_ahead(const Point& point, bool staged_ones) {
  if (!point.live.empty()) return;
  for (const ValueId id : tiling_.fetched_ahead) {
    if (contains(transposed.staged, id) != staged_ones) continue;
    const Op& op = loop.ops[id];
    const Expr distance =
        stride_along(op.index, tiling_.ahead_axis).value_or(0) * tiling_.ahead_steps;
    const Expr here = substitute_axes(op.index, point.coordinates) - point.element();
    const auto fetch = [&](Expr index, int locality) {
      out.line("__builtin_prefetch(b", op.buffer, " + ", text_of(index, point), ", 0, ", locality,
               ");");
    };
    fetch(here + distance, 2);
    if (tiling_.near_steps > 0) fetch(here + tiling_.near_steps, 3);
  }
}

std::string CpuBody::is_streaming(ValueId store) const {
  const auto& streamed = tiling_.streamed;
  const auto found = std::ranges::find(streamed, store);
  return found == streamed.end() ? "false" : cat("streams >> ", found - streamed.begin(), " & 1");
}

std::string CpuBody::output_address(const Point& point) const {
  const Op& store = loop.ops[rows().output_store];
  const Expr first = substitute_axes(store.index, point.coordinates) - point.element();
  return cat("b", store.buffer, " + ", text_of(first, point));
}

void CpuBody::keep(const Point& point, ValueId id, const std::string& in_scratch) {
  const std::string value = widened(point, point.values[id]);
  if (id != rows().kept_in_output) return out.line(in_scratch, " = ", value, ";");
  out.line("if (", is_streaming(rows().output_store), ") ", in_scratch, " = ", value, ";");
  out.line("else fw::store(", output_address(point), ", ", value, count_argument(point), ");");
}

void CpuBody::fetch_kept(Point& point, ValueId id, const std::string& in_scratch) {
  point.values[id] = {in_scratch, point.vector_width > 1};
  if (id != rows().kept_in_output) return;
  point.values[id].text = cat("v", id, point.suffix);
  out.line("const auto ", point.values[id].text, " = ", is_streaming(rows().output_store), " ? ",
           in_scratch, " : fw::load<", point.vector_width, ">(", output_address(point),
           count_argument(point), ");");
}

std::string CpuBody::by_element(const Point& point, const Instance& it,
                                const std::string& value) const {
  if (!it.per_element) return cat("fw::fill<", type_of(it.op.dtype, 1), ">(", value, ")");
  return cat("fw::by_element<", type_of(it.op.dtype, point.vector_width), ">(", live_count(point),
             ", [&](int e) { return ", value, "; })");
}

std::string CpuBody::active(const Point& point, const Instance& it) const {
  const int vector_width = it.per_element ? point.vector_width : 1;
  const std::string alive = it.per_element ? live_count(point) : "1";
  const std::string exists = cat("fw::first_elements<", vector_width, ">(", alive, ")");
  return it.op.mask == kNone ? exists
                             : cat("(", exists, " & ", operand(point, it, it.op.mask), ")");
}

std::string CpuBody::value_of(const Point& point, const Instance& it) const {
  const Op& op = it.op;
  std::vector<std::string> operands;
  for (const ValueId arg : op.args) {
    if (arg != kNone) operands.push_back(operand(point, it, arg));
  }
  switch (op.kind) {
    case OpKind::Constant:
      return by_element(point, it, cat(op.dtype == DType::Bool ? "-" : "", literal_of(op)));
    case OpKind::Index:
    case OpKind::Test: return index(point, it);
    case OpKind::Load: return load(point, it);
    case OpKind::CheckIndex:
      return cat(
          "fw::check_index(", operands[0], ", ", text_of(it.index, point),
          op.may_raise() ? cat(", ", active(point, it), ", failure, ", quote(*op.message)) : "",
          ")");
    case OpKind::Random: {
      const auto draw = [&](int vector_width, Expr element) {
        return cat("stream", it.id, ".at<", vector_width, ">(", scalar_of(point.values[op.args[0]]),
                   ", ", text_of(element, point), ")");
      };
      return it.spread == Spread::Contiguous ? draw(point.vector_width, it.first)
                                             : by_element(point, it, draw(1, it.index) + "[0]");
    }
    case OpKind::Scan: {
      const std::string carry = cat("carry", it.id, "[", carry_slot, "]");
      if (mapping.is_along_rows()) return cat("fw::scan_lanes(", operands[0], ", ", carry, ")");
      return cat("(", carry, ".add(", operands[0], "), ", carry, ".value)");
    }
    default: return spell(op, operands);
  }
}

Named CpuBody::emit_op(Point& point, const Instance& it) {
  if (it.op.is(OpKind::Store)) {
    store(point, it);
  } else if (it.op.is(OpKind::Assert)) {
    out.line("fw::require(", operand(point, it, it.op.args[0]), ", ", active(point, it),
             ", failure, ", quote(*it.op.message), ");");
  } else {
    out.line("const auto ", it.name, " = ", value_of(point, it), ";");
  }
  const bool has_one_mask =
      it.op.is(OpKind::Load) && it.op.mask != kNone && !point.values[it.op.mask].per_element;
  return {.text = it.name, .per_element = it.per_element, .is_zero_if_masked = has_one_mask};
}

}  // namespace fw
