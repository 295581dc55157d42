// Histograms with bins of equal width.

#include <cmath>

#include "lower/helpers/scatter.h"

namespace fw {
namespace {

void histogram(const Site& site) {
  const Tensor input = site.tensor(0);
  const Expr bins = site.size(1);
  const DType type = is_float(input.dtype) ? input.dtype : DType::I64;
  decline_unless(site.real(2) < site.real(3) && std::isfinite(site.real(3) - site.real(2)),
                 "its range depends on data, or is not finite");
  decline_unless(!is_narrow_float(type) && input.numel() != 0,
                 "it is empty, or counts in a narrow type");
  const DType counted = type_of_positions(input.numel());
  const Tensor counts = sums_by_row(
      site, counted, 0, {input.numel()}, [&](Body& body, const Position& source, const Position&) {
        const Value x = body.load(input, unflattened(source[0], input.sizes)).to(type);
        const Value low = site.operand(body, 2, {}, type);
        const Value high = site.operand(body, 3, {}, type);
        const Value is_inside = (x >= low) & (x <= high);
        const Value bin = (select(is_inside, x, low) - low) * body.index(bins, type) / (high - low);
        return Contribution{body.computed(minimum(bin, body.index(bins - 1, type)), bins),
                            body.constant(1, counted), is_inside};
      });
  give_converted(site, 0, counts);
}

}  // namespace

void add_histogram_rules(Rules& rules) { rules.add("histc", histogram); }

}  // namespace fw
