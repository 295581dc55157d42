// Sums, extremes, variances and norms.

#include "lower/helpers/reduction.h"

namespace fw {
namespace {

using enum Combine;

// Reductions take no bools, and narrow integers gain nothing.
DType working_type(DType type) {
  return size_of(type) < 4 && !is_float(type) ? DType::I32 : math_type(type);
}

using Reducer = std::function<void(const Site&, const Row&, const std::vector<Tensor>& results)>;

// `dims` is the index of the argument that lists the dimensions, or kNone.
Rule reduction(int dims, const Reducer& reducer) {
  return [=](const Site& site) {
    std::vector<Tensor> results;
    for (int i = 0; site.wants(i); ++i) results.push_back(site.output(i));
    for_each_row(site, ReducedShape::of_argument(site, site.tensor(0), dims),
                 [&](const Row& row) { reducer(site, row, results); });
  };
}

// Reads the input, converted to `type` as by a `dtype=` argument.
Window::Element elements(const Site& site, const Row& row, DType type) {
  return [&row, input = site.tensor(0), type](const Position& at) {
    return row.body.load(input, at).to(type).to(working_type(type));
  };
}

Reducer folded(Combine combine) {
  return [combine](const Site& site, const Row& row, const std::vector<Tensor>& results) {
    row.store(results[0], row.fold(combine, elements(site, row, results[0].dtype)));
  };
}

// Stores the extreme, its position, or both.
Reducer extreme(Combine value, Combine position, bool with_value) {
  return [=](const Site& site, const Row& row, const std::vector<Tensor>& results) {
    const auto element = elements(site, row, site.tensor(0).dtype);
    if (with_value) row.store(results[0], row.fold(value, element));
    row.store(results.back(), row.find(position, element));
  };
}

Rule truth(Combine combine, int dims) {
  const Rule rule = reduction(dims, [=](const Site& site, const Row& row, const auto& results) {
    row.store(results[0], row.fold(combine, elements(site, row, DType::Bool)) > 0);
  });
  return [=](const Site& site) {
    // Unlike the other reductions, these read an empty list as "no dimension".
    if (dims == kNone || !site.has(dims) || !site.sizes(dims).empty()) return rule(site);
    site.compute(
        [&](Body& body, const Position& at) { return site.operand(body, 0, at, DType::Bool); });
  };
}

void mean(const Site& site, const Row& row, const std::vector<Tensor>& results) {
  const Value total = row.sum(elements(site, row, results[0].dtype));
  row.store(results[0], total / row.count(total.dtype()));
}

Reducer variance(bool take_root) {
  return [take_root](const Site& site, const Row& row, const std::vector<Tensor>& results) {
    // Eager's CPU kernel works in double, so a square beyond float's range does no harm there.
    const DType input = site.tensor(0).dtype;
    const DType type = site.on_cpu() && input == DType::F32 ? DType::F64 : math_type(input);
    const auto element = elements(site, row, type);
    const Value correction =
        site.has(2) ? site.operand(row.body, 2, {}, type) : row.body.constant(1, type);
    const Value spread = row.fold(M2, element) / maximum(row.count(type) - correction, 0);
    row.store(results[0], take_root ? sqrt(spread) : spread);
    if (results.size() > 1) row.store(results[1], row.fold(Mean, element));
  };
}

void vector_norm(const Site& site, const Row& row, const std::vector<Tensor>& results) {
  const double order = site.has(1) ? site.real(1) : 2;
  // Eager takes no power of a lone element, which could overflow or vanish.
  const bool is_magnitude = order != 0 && row.is_one_element();
  row.store(results[0], row.norm(is_magnitude ? 1 : order, elements(site, row, results[0].dtype)));
}

void sum_of_numbers(const Site& site, const Row& row, const std::vector<Tensor>& results) {
  row.store(results[0], row.sum([&](const Position& at) {
    const Value x = row.body.read(site.tensor(0), at);
    return select(is_nan(x), 0, x).to(results[0].dtype).to(working_type(results[0].dtype));
  }));
}

void count_nonzero(const Site& site, const Row& row, const std::vector<Tensor>& results) {
  row.store(results[0], row.sum([&](const Position& at) {
    return site.operand(row.body, 0, at, DType::Bool).to(DType::I64);
  }));
}

void trace(const Site& site) {
  const Tensor matrix = site.tensor(0);
  const Tensor result = site.output();
  for_each_row(site, ReducedShape({min(matrix.sizes[0], matrix.sizes[1])}, {0}),
               [&](const Row& row) {
                 row.store(result, row.sum([&](const Position& at) {
                   return row.body.load(matrix, {at[0], at[0]}).to(working_type(result.dtype));
                 }));
               });
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  using Results = const std::vector<Tensor>&;
  rules.add("sum.default", reduction(kNone, folded(Sum)));
  rules.add("sum.dim_IntList prims.sum", reduction(1, folded(Sum)));
  rules.add("prod.default", reduction(kNone, folded(Prod)));
  rules.add("prod.dim_int", reduction(1, folded(Prod)));
  rules.add("mean.default", reduction(kNone, mean));
  rules.add("mean.dim", reduction(1, mean));
  rules.add("max.default", reduction(kNone, folded(Max)));
  rules.add("min.default", reduction(kNone, folded(Min)));
  rules.add("amax", reduction(1, folded(Max)));
  rules.add("amin", reduction(1, folded(Min)));
  rules.add("max.dim", reduction(1, extreme(Max, ArgMax, true)));
  rules.add("min.dim", reduction(1, extreme(Min, ArgMin, true)));
  rules.add("argmax", reduction(1, extreme(Max, ArgMax, false)));
  rules.add("argmin", reduction(1, extreme(Min, ArgMin, false)));
  rules.add("aminmax", reduction(1, [](const Site& site, const Row& row, Results results) {
              folded(Min)(site, row, {results[0]});
              folded(Max)(site, row, {results[1]});
            }));
  rules.add("any.default", truth(Max, kNone));
  rules.add("all.default", truth(Min, kNone));
  rules.add("any.dim any.dims", truth(Max, 1));
  rules.add("all.dim all.dims", truth(Min, 1));
  rules.add("var.correction var_mean.correction", reduction(1, variance(false)));
  rules.add("std.correction std_mean.correction", reduction(1, variance(true)));
  rules.add("linalg_vector_norm norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype",
            reduction(2, vector_norm));
  rules.add("nansum", reduction(1, sum_of_numbers));
  rules.add("count_nonzero", reduction(1, count_nonzero));
  rules.add("trace", trace);
  rules.add("dot vdot", reduction(kNone, [](const Site& site, const Row& row, Results results) {
              const DType type = working_type(results[0].dtype);
              row.store(results[0], row.sum([&](const Position& at) {
                return site.operand(row.body, 0, at, type) * site.operand(row.body, 1, at, type);
              }));
            }));
}

}  // namespace fw
