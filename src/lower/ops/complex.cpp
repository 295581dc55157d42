// Complex tensors as pairs of reals. Tracing has turned arithmetic on them into arithmetic on their
// parts, so only the conversions remain. A complex view that nothing else needs is dead code.

#include "lower/site.h"

namespace fw {
namespace {

void add_view_call(const Site& site) { site.lowering().add_call(site.node(), HostCall()); }

void as_complex(const Site& site) {
  const int pairs = site.argument(0).value;
  decline_unless(is_native(site.lowering().traced(pairs).dtype), "its data type is not supported");
  site.lowering().set_pairs(site.lowering().traced(pairs), site.lowering().as_traced(pairs));
  add_view_call(site);
}

void as_real(const Site& site) {
  Lowering& lowering = site.lowering();
  const AtenValue& result = site.result();
  // The caller must get a view of the very tensor that it gets as complex.
  const auto known =
      lowering.is_returned(result.storage) ? std::nullopt : lowering.pairs_like(result);
  if (known) return site.give(0, *known);
  add_view_call(site);
  lowering.set_pairs(result, lowering.tensor(site.node().results[0]));
}

void from_parts(const Site& site) {
  Lowering& lowering = site.lowering();
  const int value = site.node().results[0];
  AtenValue as_pairs = lowering.traced(value);
  decline_unless(lowering.has_known_sizes(as_pairs) && as_pairs.layout.is_dense(),
                 "the size of its result depends on data");
  const auto part = [&](int arg) {
    const int given = site.argument(arg).value;
    decline_unless(
        is_native(lowering.traced(given).dtype) && lowering.traced(given).device == as_pairs.device,
        "its data type, layout or device is not supported");
    return site.tensor(arg);
  };
  const std::array parts = {part(0), part(1)};
  for (Expr& stride : as_pairs.layout.strides) stride *= 2;
  as_pairs.layout.sizes.emplace_back(2);
  as_pairs.layout.strides.emplace_back(1);
  const Tensor pairs = lowering.allocate(parts[0].dtype, as_pairs.device, as_pairs.layout);
  site.fill(pairs, [&](Body& body, const Position& at) {
    const Position number(at.begin(), at.end() - 1);
    return select(body.is_nonnegative(-at.back()), body.load(parts[0], number),
                  body.load(parts[1], number));
  });
  lowering.set_pairs(as_pairs, pairs);
  lowering.add_complex_view(value, pairs);
}

}  // namespace

void add_complex_rules(Rules& rules) {
  rules.add("view_as_complex", as_complex);
  rules.add("view_as_real", as_real);
  rules.add("complex.default", from_parts);
  rules.add("_conj", add_view_call);
}

}  // namespace fw
