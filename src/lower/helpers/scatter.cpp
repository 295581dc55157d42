#include "lower/helpers/scatter.h"

#include "support/containers.h"

namespace fw {
namespace {

// A keyed sum looks up the terms of every row, which costs too much if most are empty and short.
bool is_worth_sorting(Expr rows, Expr terms, Expr width) {
  constexpr double kMostPoints = 0x1p56;
  constexpr int64_t kMostTermsOrRows = 1 << 28;
  const auto size = [](Expr e) { return static_cast<double>(e->hint); };
  return terms != 0 && max(rows, terms)->hint <= kMostTermsOrRows &&
         size(rows) * size(terms) * size(width) < kMostPoints &&
         (width->hint >= 8 || rows->hint <= 4 * terms->hint);
}

}  // namespace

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

void give_sums_by_row(const Site& site, int dim, const std::vector<Expr>& sources,
                      const Contribute& contribute) {
  const std::vector<Expr>& sizes = site.result().layout.sizes;
  const Expr rows = sizes[dim];
  const Expr terms = product(sources);
  if (!site.on_cpu() && is_worth_sorting(rows, terms, product(with(sizes, dim, 1)))) {
    return site.compute([&](Body& body, const Position& at) {
      return Window(body, sources).fold(Combine::Sum, [&](const Position& source) {
        const Contribution one = contribute(body, source, at);
        const Value key =
            one.mask ? select(one.mask, body.index(one.row), -1) : body.index(one.row);
        return select(equal(key, body.index(at[dim])), one.value, 0);
      });
    });
  }
  std::vector<Expr> walked = sizes;
  walked.insert(walked.erase(walked.begin() + dim), sources.begin(), sources.end());
  const Tensor zeros = site.filled(math_type(site.result().dtype), sizes, 0);
  const auto write = [&](Body& body, Position at) {
    const Position source(at.begin() + dim, at.begin() + dim + count(sources));
    at.insert(at.erase(at.begin() + dim, at.begin() + dim + count(sources)), 0);
    const Contribution one = contribute(body, source, at);
    return Write{with(at, dim, one.row), one.value, one.mask};
  };
  give_converted(site, 0, scattered(site, zeros, {Combine::Sum, true}, walked, write));
}

void give_converted(const Site& site, int result, const Tensor& tensor) {
  const DType type = site.result(result).dtype;
  site.give(result, tensor.dtype == type
                        ? tensor
                        : site.lowering().copy(tensor, type, site.layout_for(result)));
}

}  // namespace fw
