// Operators that make a tensor from nothing.

#include "lower/site.h"

namespace fw {
namespace {

// Pinned memory is the allocator's business, and ours hands out none.
void decline_pinning(const Site& site) {
  const AtenNode& node = site.node();
  const auto keyword = std::ranges::find(node.keywords, "pin_memory");
  if (keyword == node.keywords.end()) return;
  const auto place = std::ssize(node.arguments) - (node.keywords.end() - keyword);
  decline_unless(!site.flag(static_cast<int>(place)), "it pins memory");
}

Rule creation(const std::function<Value(const Site&, Body&, const Position&)>& element) {
  return [element](const Site& site) {
    decline_pinning(site);
    site.compute([&](Body& body, const Position& at) { return element(site, body, at); });
  };
}

Rule filled_with(double number) {
  return creation([number](const Site& site, Body& body, const Position&) {
    return body.constant(number, site.result().dtype);
  });
}

Rule filled_with_argument(int place) {
  return creation([place](const Site& site, Body& body, const Position&) {
    return site.operand(body, place, {}, site.result().dtype);
  });
}

// start + step * i, in the wider type that eager uses.
Rule progression(int start, int step) {
  return creation([=](const Site& site, Body& body, const Position& at) {
    const DType result = site.result().dtype;
    DType type = is_float(result) ? math_type(result) : DType::I64;
    if (result == DType::F32 && site.on_cpu()) type = DType::F64;
    Value value = body.index(at[0], type);
    if (start == kNone) return value;
    const Value first = site.operand(body, start, {}, type);
    if (step == kNone) return value + first;
    return fused_multiply_add(value, site.operand(body, step, {}, type), first);
  });
}

}  // namespace

void add_creation_rules(Rules& rules) {
  // Zeros serve for `empty`: nothing may read them, so they are dead code in any sound program.
  rules.add(
      "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided "
      "empty_permuted",
      filled_with(0));
  rules.add("ones ones_like new_ones", filled_with(1));
  rules.add("scalar_tensor", filled_with_argument(0));
  rules.add("full full_like fill", filled_with_argument(1));
  rules.add("new_full", filled_with_argument(2));
  rules.add("arange.default", progression(kNone, kNone));
  rules.add("arange.start", progression(0, kNone));
  rules.add("arange.start_step", progression(0, 2));
  rules.add("prims.iota", progression(1, 2));
  rules.add("eye", creation([](const Site&, Body& body, const Position& at) {
              return body.is_in_range(at[0] - at[1], 1);
            }));
}

}  // namespace fw
