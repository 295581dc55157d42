// Softmax and its relatives. Each pass over the rows is a loop of its own: fusion joins them when
// there are enough rows to keep the device busy.

#include <cmath>

#include "lower/helpers/reduction.h"

namespace fw {
namespace {

// The largest element of each row, and the sum of exp(element - largest).
struct Exponentials {
  Tensor peak;
  Tensor total;
};

Exponentials sum_exponentials(const Site& site, const ReducedShape& shape, DType type) {
  const Tensor input = site.tensor(0);
  const Tensor peak = row_values(site, shape, type, [&](const Row& row) {
    return row.fold(Combine::Max,
                    [&](const Position& at) { return row.body.load(input, at).to(type); });
  });
  return {peak, row_values(site, shape, type, [&](const Row& row) {
            return row.sum([&](const Position& at) {
              return exp(row.body.load(input, at).to(type) - row.read(peak));
            });
          })};
}

enum class Form : uint8_t { Plain, Logarithm, ZeroIfAllMasked };

Rule softmax(Form form) {
  return [form](const Site& site) {
    const Tensor input = site.tensor(0);
    const DType type = math_type(site.result().dtype);
    decline_unless(is_float(input.dtype) && promote(input.dtype, type) == type, "it narrows first");
    const auto rows = sum_exponentials(site, ReducedShape::of_argument(site, input, 1), type);
    site.compute([&](Body& body, const Position& at) {
      const Value peak = body.load(rows.peak, at);
      const Value total = body.load(rows.total, at);
      const Value shifted = body.load(input, at).to(type) - peak;
      if (form == Form::Logarithm) return shifted - log(total);
      const Value share = exp(shifted) * (1 / total);
      return form == Form::Plain ? share : select(equal(peak, -HUGE_VAL), 0, share);
    });
  };
}

Rule softmax_backward(Form form) {
  return [form](const Site& site) {
    const Tensor gradient = site.tensor(0);
    const Tensor output = site.tensor(1);
    const DType type = math_type(gradient.dtype);
    const auto shape = ReducedShape::of_argument(site, output, 2);
    const Tensor totals = row_values(site, shape, type, [&](const Row& row) {
      return row.sum([&](const Position& at) {
        const Value g = row.body.read(gradient, at);
        return form == Form::Logarithm ? g : g * row.body.load(output, at).to(type);
      });
    });
    site.compute([&](Body& body, const Position& at) {
      const Value g = body.read(gradient, at);
      const Value y = body.load(output, at).to(type);
      const Value total = body.load(totals, at);
      return form == Form::Logarithm ? g - exp(y) * total : y * (g - total);
    });
  };
}

void logsumexp(const Site& site) {
  const auto shape = ReducedShape::of_argument(site, site.tensor(0), 1);
  const auto rows = sum_exponentials(site, shape, math_type(site.result().dtype));
  site.fill(shape.spread(site.output()), [&](Body& body, const Position& at) {
    const Value peak = body.load(rows.peak, at);
    return select(is_infinite(peak), peak, log(body.load(rows.total, at)) + peak);
  });
}

}  // namespace

void add_softmax_rules(Rules& rules) {
  rules.add("_softmax", softmax(Form::Plain));
  rules.add("_log_softmax", softmax(Form::Logarithm));
  rules.add("_safe_softmax", softmax(Form::ZeroIfAllMasked));
  rules.add("_softmax_backward_data", softmax_backward(Form::Plain));
  rules.add("_log_softmax_backward_data", softmax_backward(Form::Logarithm));
  rules.add("logsumexp", logsumexp);
}

}  // namespace fw
