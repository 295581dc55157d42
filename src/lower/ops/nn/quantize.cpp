// Fake quantisation, as training for a quantised model uses it.

#include "lower/site.h"

namespace fw {
namespace {

// The scale and the zero point are arguments 1 and 2, and the range of levels starts at `lowest`.
// `where` gives the position of an element's scale. Result 1 marks what was not clamped.
void fake_quantize(const Site& site, int lowest,
                   const std::function<Position(const Position&)>& where,
                   std::optional<int> enabled = {}) {
  const Tensor input = site.tensor(0);
  decline_unless(
      input.dtype != DType::F64 && (!site.is_tensor(2) || !is_float(site.tensor(2).dtype)),
      "it is in float64, or its zero point is a float");
  const Tensor values = site.output(0);
  const Tensor inside = site.output(1);
  site.loop(input.sizes, [&](Body& body, const Position& at) {
    const auto number = [&](int arg) { return site.operand(body, arg, where(at), DType::F32); };
    const Value x = body.read(input, at);
    const Value level = apply(OpKind::Round, x * (1 / number(1))) + number(2);
    const Value clamped =
        minimum(select(level >= number(lowest), level, number(lowest)), number(lowest + 1));
    const Value is_on = enabled ? number(*enabled) >= 1 : body.constant(1, DType::Bool);
    body.store(values, at, select(is_on, (clamped - number(2)) * number(1), x));
    body.store(inside, at, ~is_on | equal(level, clamped));
  });
}

}  // namespace

void add_quantize_rules(Rules& rules) {
  using S = const Site&;
  const auto first = [](const Position& at) { return Position(at.size() + 1); };
  rules.add("fake_quantize_per_tensor_affine_cachemask",
            [=](S site) { fake_quantize(site, 3, first); });
  rules.add("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
            [=](S site) { fake_quantize(site, 4, first, 3); });
  rules.add("fake_quantize_per_channel_affine_cachemask", [](S site) {
    const int dim = site.dim(3, site.tensor(0).rank());
    fake_quantize(site, 4, [dim](const Position& at) { return Position{at[dim]}; });
  });
}

}  // namespace fw
