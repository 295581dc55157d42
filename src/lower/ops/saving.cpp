// What the partition adds to a forward and its backward. saving_functions.py defines them.

#include "lower/site.h"

namespace fw {
namespace {

int first_value(const AtenArgument& anchor) {
  return anchor.items.empty() ? anchor.value : anchor.items[0].value;
}

Layout layout_of_bits(const Site& site, const std::vector<Expr>& sizes) {
  const auto order = site.integers(1);
  return Layout::dense(sizes, {order.begin(), order.end()});
}

void to_bits(const Site& site) {
  const Tensor mask = site.tensor(0);
  const Tensor words = site.output();
  site.loop(mask.sizes, [&](Body& body, const Position& at) {
    body.builder().add({.kind = OpKind::Store,
                        .in_bits = true,
                        .args = {body.load(mask, at).id, kNone, kNone},
                        .buffer = words.buffer,
                        .index = layout_of_bits(site, mask.sizes).offset_of(at),
                        .axes = body.builder().loop().all_axes()});
  });
}

void from_bits(const Site& site) {
  const Tensor words = site.tensor(0);
  const Tensor mask = site.lowering().allocate(DType::Bool, words.device,
                                               layout_of_bits(site, site.result().layout.sizes));
  site.give(0, mask);
  site.fill(mask, [&](Body& body, const Position& at) {
    return body.wrap(body.builder().add({.kind = OpKind::Load,
                                         .in_bits = true,
                                         .buffer = words.buffer,
                                         .index = words.offset * 32 + mask.offset_of(at)}));
  });
}

}  // namespace

void add_saving_rules(Rules& rules) {
  rules.add("fusewire_to_bits", to_bits);
  rules.add("fusewire_from_bits", from_bits);
  // A negative ordinal voids the pair, so the backward computes that temporary itself.
  rules.add("fusewire_temporary", [](const Site& site) {
    const int ordinal = static_cast<int>(site.integer(1));
    if (ordinal < 0)
      return site.give(0, site.filled(site.result().dtype, site.result().layout.sizes, 0));
    site.give(0, site.lowering().temporary_of(first_value(site.argument(0)), ordinal));
  });
  rules.add("fusewire_supply", [](const Site& site) {
    if (site.integer(1) < 0) return;
    site.lowering().replace_temporary(first_value(site.argument(0)),
                                      static_cast<int>(site.integer(1)), site.tensor(2));
  });
}

}  // namespace fw
