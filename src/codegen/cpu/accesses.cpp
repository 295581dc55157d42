// The CPU's indices, loads and stores.

#include "codegen/cpu/cpu_body.h"
#include "support/containers.h"
#include "symbolic/magnitude.h"
#include "tiling/cpu/lanes.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

// A vector's text repeats each shared part of an index.
constexpr int kMostNodesInLanes = 100;

bool has_indirect_lanes(const Point& point, Expr e) {
  return std::ranges::any_of(indirects_in(e),
                             [&](ValueId id) { return point.values[id].per_element; });
}

bool differs_by_lane(const Point& point, Expr e) {
  return has_axis(e->axes, 0) || has_indirect_lanes(point, e);
}

std::optional<Expr> step_between_lanes(const Point& point, Expr e) {
  return has_indirect_lanes(point, e) ? std::nullopt : stride_along(e, 0);
}

bool fits_in_lanes(Expr e) {
  if (is_larger_than(e, kMostNodesInLanes) || magnitude(e) > kNarrowMagnitude) return false;
  bool fits = true;
  for_each_part(e, [&](Expr part) {
    if (part.is(Kind::Div) || part.is(Kind::Mod)) fits &= is_less(0, part->operands[1]);
  });
  return fits;
}

}  // namespace

std::string CpuBody::lanes_of(const Point& point, Expr e) const {
  const std::string type = type_of(DType::I32, point.vector_width);
  const auto of = [&](Expr part) { return lanes_of(point, part); };
  const auto call = [&](std::string_view function) {
    return cat("fw::", function, "(", of(e->operands[0]), ", ", of(e->operands[1]), ")");
  };
  if (!differs_by_lane(point, e)) return cat("fw::fill<", type, ">(", text_of(e, point), ")");
  if (const auto step = step_between_lanes(point, e)) {
    return cat("fw::ramp<", type, ">(", text_of(Point::at_first_element(e), point), ", ",
               text_of(*step, point), ")");
  }
  switch (e->kind) {
    case Kind::Indirect: return cat("fw::convert<fw::i32>(", point.values[e->number].text, ")");
    case Kind::Div: return call(is_nonnegative(e->operands[0]) ? "lanes_quot" : "lanes_floor_div");
    case Kind::Mod: return call(is_nonnegative(e->operands[0]) ? "lanes_rest" : "lanes_floor_mod");
    case Kind::Min: return call("less_of");
    case Kind::Max: return call("greater_of");
    case Kind::Product: return join(e->operands, " * ", of);
    default: break;
  }
  std::string text;
  Expr regular = e;
  for (const Term& term : e.terms()) {
    if (step_between_lanes(point, term.monomial)) continue;
    text += cat(term.coefficient, " * ", of(term.monomial), " + ");
    regular = regular - term.monomial * term.coefficient;
  }
  return cat("(", text, of(regular), ")");
}

std::optional<CpuBody::LaneIndex> CpuBody::by_lane(const Point& point, Expr index) const {
  Expr offsets = 0;
  bool is_near = true;
  for (const Term& term : index.terms()) {
    if (!differs_by_lane(point, term.monomial)) continue;
    offsets += term.monomial * term.coefficient;
    is_near &= may_be_near(loop, term);
  }
  if (!fits_in_lanes(offsets)) return std::nullopt;
  return LaneIndex{index - offsets, lanes_of(point, offsets), is_near};
}

std::string CpuBody::index(const Point& point, const Instance& it) const {
  const bool is_test = it.op.is(OpKind::Test);
  const std::string type = type_of(it.op.dtype, point.vector_width);
  const auto step = step_between_lanes(point, it.index);
  // A ramp adds multiples of the step to its first lane, so their differences must fit as well.
  const auto [low, high] = it.index->range;
  const bool is_narrow = low > INT32_MIN / 2 && high < INT32_MAX / 2;
  const bool has_narrow_elements = is_test || it.op.dtype == DType::I32;
  if (it.per_element && step && (is_narrow || !has_narrow_elements)) {
    return cat("fw::ramp<", type, ">(", text_of(it.first, point), ", ", text_of(*step, point),
               is_test ? ") >= 0" : ")");
  }
  if (it.per_element && fits_in_lanes(it.index)) {
    const std::string lanes = lanes_of(point, it.index);
    return is_test ? lanes + " >= 0" : cat("fw::convert<", tag_of(it.op.dtype), ">(", lanes, ")");
  }
  const std::string value = text_of(it.index, point);
  return by_element(point, it, is_test ? cat("-int(", value, " >= 0)") : value);
}

// This leaves a mask that is the same in all lanes to its caller.
std::string CpuBody::load_scattered(const Point& point, const Instance& it) const {
  const Op& op = it.op;
  const int lanes = point.vector_width;
  const bool is_masked = op.mask != kNone && point.values[op.mask].per_element;
  const bool is_whole = !is_masked && point.live.empty();
  const auto step = step_between_lanes(point, it.index);
  const bool is_shuffled = step && is_shuffled_step(*step);
  const auto within_reach = [&] {
    return cat("(b", op.buffer, ", ", text_of(kernel.reach(op.buffer), point), ", ");
  };
  const std::string last = is_whole ? ")" : cat(", ", active(point, it), ")");
  if (op.in_bits) {
    if (is_shuffled && is_whole) {
      return cat("fw::load_bits_every<", lanes, ", ", *step, ">(b", op.buffer, ", ",
                 text_of(it.first, point), ")");
    }
  } else if (is_shuffled) {
    return cat("fw::load_every<", lanes, ", ", *step, ">",
               is_whole ? cat("(b", op.buffer, " + ") : within_reach(), text_of(it.first, point),
               last);
  } else if (step && !is_masked) {
    return cat("fw::load_strided<", lanes, ">(b", op.buffer, " + ", text_of(it.first, point), ", ",
               text_of(*step, point), ", ", live_count(point), ")");
  } else if (const auto split = by_lane(point, it.index)) {
    return cat("fw::gather<", lanes, split->may_be_near ? ", true>" : ", false>", within_reach(),
               text_of(split->first, point), ", ", split->offsets, last);
  }
  const std::string one = cat(op.in_bits ? "fw::load_bits<1>(b" : "fw::load<1>(b", op.buffer,
                              op.in_bits ? ", " : " + ", text_of(it.index, point), ")[0]");
  return by_element(point, it,
                    is_masked ? cat(scalar_of(point.values[op.mask]), " ? ", one, " : 0") : one);
}

std::string CpuBody::load(const Point& point, const Instance& it) const {
  const Op& op = it.op;
  const int lanes = it.per_element ? point.vector_width : 1;
  std::string value = it.spread == Spread::Scattered && lanes > 1
                          ? load_scattered(point, it)
                          : cat(op.in_bits ? "fw::load_bits<" : "fw::load<", lanes, ">(b",
                                op.buffer, op.in_bits ? ", " : " + ", text_of(it.first, point),
                                it.per_element ? count_argument(point) : "", ")");
  if (op.mask == kNone || (lanes > 1 && point.values[op.mask].per_element)) return value;
  return cat(point.values[op.mask].text, "[0] ? ", value, " : ", type_of(op.dtype, lanes), "{}");
}

void CpuBody::store(const Point& point, const Instance& it) {
  const Op& op = it.op;
  const Named& value = point.values[op.args[0]];
  auto conditions = conditions_of(point, op);
  // A bad index has become 0, so the store must not overwrite element 0.
  if (op.index->has_indirect) conditions.emplace_back("*failure == nullptr");
  const bool has_masked_lanes = op.mask != kNone && point.values[op.mask].per_element;
  if (op.mask != kNone && !has_masked_lanes) conditions.push_back(scalar_of(point.values[op.mask]));
  const std::string guard = conditions.empty() ? "" : cat("if (", join(conditions, " && "), ") ");

  if (const auto group = point.vector_width > 1 ? interleaved_stores(loop, it.id, point.vector_axis)
                                                : std::vector<ValueId>();
      !group.empty()) {
    // The values of all stores come before the first of them.
    if (it.id != group[0]) return;
    const auto source = [&](ValueId id) {
      return widened(point, point.values[loop.ops[id].args[0]]);
    };
    return out.line(guard, "fw::store_interleaved(b", op.buffer, " + ", text_of(it.first, point),
                    ", {", join(group, ", ", source), "}", count_argument(point), ");");
  }

  std::string function = op.in_bits ? "fw::store_bits" : "fw::store";
  if (op.combine != Combine::Assign) function = cat("fw::update<", accumulator_type(op, 1), ">");
  std::string last = count_argument(point);
  if (contains(tiling_.streamed, it.id) && point.live.empty() && it.spread == Spread::Contiguous) {
    function = "fw::stream";
    last = ", " + is_streaming(it.id);
  }
  const std::string call = cat(function, "(b", op.buffer, op.in_bits ? ", " : " + ");
  if (it.spread == Spread::Contiguous)
    return out.line(guard, call, text_of(it.first, point), ", ", widened(point, value), last, ");");
  out.line(guard, it.per_element ? cat("for (int e = 0; e < ", live_count(point), "; ++e) ") : "",
           has_masked_lanes ? cat("if (", scalar_of(point.values[op.mask]), ") ") : "", call,
           text_of(it.index, point), ", ", type_of(op.dtype, 1), "{", scalar_of(value), "});");
}

}  // namespace fw
