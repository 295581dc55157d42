#include "lower/scattering.h"

namespace fw {

Tensor scattered(const Site& site, Tensor base, Scatter how, const std::vector<Expr>& sizes,
                 const std::function<Write(Body&, const Position&)>& write) {
  Lowering& lowering = site.lowering();
  if (how.combine != Combine::Assign) {
    // Atomics exist for 32 and 64 bits, and halves gain accuracy by it.
    DType wide = math_type(base.dtype);
    if (size_of(wide) < 4) wide = DType::I32;
    if (wide != base.dtype)
      base = lowering.copy(base, wide, Layout::dense(base.sizes, base.order()));
  }
  how.ordered |= lowering.is_deterministic() || site.on_cpu();
  return lowering.update(base, [&](const Tensor& target) {
    if (product(sizes) == 0) return false;
    bool stores = false;
    site.loop(sizes, [&](Body& body, const Position& at) {
      const Write one = write(body, at);
      const Position where = one.at.empty() ? Position{0} : one.at;
      stores = body.scatter(target.with_a_dimension(), where, one.value, how.combine, how.ordered,
                            one.mask);
    });
    return stores;
  });
}

void give_converted(const Site& site, int result, const Tensor& tensor) {
  const DType type = site.result(result).dtype;
  site.give(result, tensor.dtype == type
                        ? tensor
                        : site.lowering().copy(tensor, type, site.layout_for(result)));
}

}  // namespace fw
