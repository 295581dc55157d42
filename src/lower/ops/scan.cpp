// Running sums, products and extremes.

#include "lower/site.h"

namespace fw {
namespace {

Value scanned(Body& body, const Site& site, Combine combine, Value element) {
  const int rank = site.tensor(0).rank();
  if (combine == Combine::LogAddExp && site.result().dtype == DType::F32 && !site.on_cpu())
    combine = Combine::RoughLogAddExp;
  return rank == 0 ? element : body.scan(combine, element, site.dim(1, rank));
}

DType working_type(const Site& site, Combine combine) {
  const DType type = site.result().dtype;
  if (!is_float(type)) return size_of(type) < 4 ? DType::I32 : type;
  // Eager's CPU kernels accumulate float in double. A logarithm needs that anywhere: each step
  // would lose the digits that its gradient is made of.
  const bool rounds = combine != Combine::Max && combine != Combine::Min;
  const bool widens = combine == Combine::LogAddExp || (rounds && site.on_cpu());
  return widens && type == DType::F32 ? DType::F64 : math_type(type);
}

Value element(Body& body, const Site& site, Combine combine, const Position& at) {
  return site.operand(body, 0, at, site.result().dtype).to(working_type(site, combine));
}

Rule running(Combine combine) {
  return [combine](const Site& site) {
    site.compute([&](Body& body, const Position& at) {
      return scanned(body, site, combine, element(body, site, combine, at));
    });
  };
}

Rule running_extreme(Combine combine) {
  return [combine](const Site& site) {
    running(combine)(site);
    const Tensor input = site.tensor(0);
    const int dim = site.dim(1, input.rank());
    // The position is that of the last element that set or equalled the record.
    site.fill(site.output(1), [&](Body& body, const Position& at) {
      if (at.empty()) return body.index(0);
      const Value x = element(body, site, combine, at);
      const Value sets_record = equal(x, scanned(body, site, combine, x)) | is_nan(x);
      const Value position = body.narrow_index(at[dim], input.sizes[dim]);
      return scanned(body, site, Combine::Max, select(sets_record, position, 0));
    });
  };
}

}  // namespace

void add_scan_rules(Rules& rules) {
  rules.add("cumsum", running(Combine::Sum));
  rules.add("cumprod", running(Combine::Prod));
  rules.add("logcumsumexp _logcumsumexp", running(Combine::LogAddExp));
  rules.add("cummax", running_extreme(Combine::Max));
  rules.add("cummin", running_extreme(Combine::Min));
}

}  // namespace fw
