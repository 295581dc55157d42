// Operators that make a tensor from nothing.

#include <cmath>

#include "lower/helpers/indexing.h"
#include "lower/site.h"
#include "symbolic/magnitude.h"

namespace fw {
namespace {

Rule creation(const std::function<Value(const Site&, Body&, const Position&)>& element) {
  return [element](const Site& site) {
    site.require_unpinned();
    site.compute([&](Body& body, const Position& at) { return element(site, body, at); });
  };
}

Rule filled_with(double number) {
  return creation([number](const Site& site, Body& body, const Position&) {
    return body.constant(number, site.result().dtype);
  });
}

Rule filled_with_argument(int arg) {
  return creation([arg](const Site& site, Body& body, const Position&) {
    site.require_fitting(arg, site.result().dtype);
    return site.operand(body, arg, {}, site.result().dtype);
  });
}

// Gives what deterministic mode puts in new memory, so that reading it shows.
Value poison(const Site& site, Body& body, const Position& /*at*/) {
  const DType type = site.result().dtype;
  if (is_float(type)) return body.constant(std::nan(""), type);
  return type == DType::Bool ? body.constant(1, type) : body.constant(highest_of(type), type);
}

void empty(const Site& site) {
  if (site.lowering().fills_empty()) return creation(poison)(site);
  // Zeros serve: nothing may read them, so they are dead code in any sound program.
  filled_with(0)(site);
  site.lowering().set_uninitialized(site.lowering().tensor(site.node().results[0]));
}

// Computes start + step * i, in the wider type that eager uses.
Rule progression(int start, int step) {
  return creation([=](const Site& site, Body& body, const Position& at) {
    const DType result = site.result().dtype;
    DType type = is_float(result) ? math_type(result) : DType::I64;
    if (result == DType::F32 && site.on_cpu()) type = DType::F64;
    const auto is_small = [&](int arg) {
      const Argument& given = site.argument(arg).literal;
      return given.is(Argument::Kind::Size) && magnitude(given.number) < kNarrowMagnitude;
    };
    // As an index, other rules can see what the range holds.
    if (!is_float(result) && step != kNone && is_small(start) && is_small(step))
      return body.index(site.size(start) + site.size(step) * at[0]);
    Value value = body.index(at[0], type);
    if (start == kNone) return value;
    const Value first = site.operand(body, start, {}, type);
    if (step == kNone) return value + first;
    return fused_multiply_add(value, site.operand(body, step, {}, type), first);
  });
}

// Lists the rows and then the columns of a triangle. It takes the matrix's sizes and the offset.
Rule triangle_positions(bool is_upper) {
  return creation([=](const Site& site, Body& body, const Position& at) {
    const Value columns = body.index(site.size(1));
    const Value offset = body.index(site.size(2) + (is_upper ? 0 : 1));
    // Sums min(max(n, 0), columns) over all n below `end`.
    const auto clamped_sum = [&](Value end) {
      const Value rising = minimum(maximum(end, 0), columns);
      return apply(OpKind::ShiftRight, rising * (rising - 1), 1) +
             maximum(end - columns, 0) * columns;
    };
    const auto before = [&](Value row) {
      const Value left = clamped_sum(row + offset) - clamped_sum(offset);
      return is_upper ? row * columns - left : left;
    };
    const Value element = body.index(at[1]);
    const Value row = binary_search(body, site.size(0), [&](Expr candidate) {
      return before(body.index(candidate) + 1) <= element;
    });
    const Value column =
        element - before(row) + (is_upper ? maximum(row + offset, 0) : row.like(0));
    return select(body.is_nonnegative(-at[0]), row, column);
  });
}

// Counts from the nearer end, which keeps both exact. It takes start, end, steps and maybe a base.
Rule spaced(bool is_logarithmic) {
  return creation([=](const Site& site, Body& body, const Position& at) {
    const DType result = site.result().dtype;
    decline_unless(is_float(result), "it spaces integers");
    // Eager rounds these after each operation or only at the end, by device and release.
    decline_unless(!is_narrow_float(result), "it spaces numbers of a narrow type");
    const DType type = is_logarithmic && site.on_cpu() ? DType::F64 : result;
    const Value start = site.operand(body, 0, {}, result).to(type);
    const Value end = site.operand(body, 1, {}, result).to(type);
    const Expr steps = site.size(2);
    const Value step = (end - start) / body.index(steps - 1, type);
    const Value from_start = fused_multiply_add(body.index(at[0], type), step, start);
    const Value from_end = fused_multiply_add(body.index(at[0] + 1 - steps, type), step, end);
    Value value = select(body.is_nonnegative(at[0] - floor_div(steps, 2)), from_end, from_start);
    value = select(body.is_nonnegative(steps - 2), value, start);
    return is_logarithmic ? apply(OpKind::Pow, site.real(3), value) : value;
  });
}

}  // namespace

void add_creation_rules(Rules& rules) {
  rules.add("zeros zeros_like new_zeros zero _efficientzerotensor", filled_with(0));
  rules.add("empty empty_like new_empty empty_strided new_empty_strided empty_permuted", empty);
  rules.add("ones ones_like new_ones", filled_with(1));
  rules.add("scalar_tensor", filled_with_argument(0));
  rules.add("full full_like fill", filled_with_argument(1));
  rules.add("new_full", filled_with_argument(2));
  rules.add("arange.default", progression(kNone, kNone));
  rules.add("arange.start", progression(0, kNone));
  rules.add("arange.start_step", progression(0, 2));
  rules.add("tril_indices", triangle_positions(false));
  rules.add("triu_indices", triangle_positions(true));
  rules.add("prims.iota", progression(1, 2));
  rules.add("linspace.default", spaced(false));
  rules.add("logspace.default", spaced(true));
  rules.add("eye", creation([](const Site&, Body& body, const Position& at) {
              return body.is_in_range(at[0] - at[1], 1);
            }));
}

}  // namespace fw
