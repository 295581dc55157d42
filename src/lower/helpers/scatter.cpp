#include "lower/helpers/scatter.h"

#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kFewestTermsOfHotRow = 256;
// A wider table has enough columns to share among threads.
constexpr int64_t kWidestPrivateTable = 64;
// The number does not follow the threads, so that the sums do not either.
constexpr int64_t kPrivateTables = 32;

// A keyed sum looks up the terms of every row, which costs too much if most are empty and short.
bool is_worth_sorting(Expr rows, Expr terms, Expr width) {
  constexpr double kMostPoints = 0x1p56;
  constexpr int64_t kMostTermsOrRows = 1 << 28;
  const auto size = [](Expr e) { return static_cast<double>(e->hint); };
  return terms != 0 && max(rows, terms)->hint <= kMostTermsOrRows &&
         size(rows) * size(terms) * size(width) < kMostPoints &&
         (width->hint >= 8 || rows->hint <= 4 * terms->hint);
}

// Each run of terms goes to a table of its own, so that a CPU's threads can share the terms.
Tensor sums_of_private_tables(const Site& site, DType type, const std::vector<Expr>& sizes, int dim,
                              const std::vector<Expr>& sources, const Contribute& contribute) {
  const Expr terms = product(sources);
  const Expr run = ceil_div(terms, kPrivateTables);
  const auto in_table = [](Expr table, Position at) {
    at.insert(at.begin(), table);
    return at;
  };
  const auto write = [&](Body& body, const Position& both) {
    const Position at(both.begin() + 1, both.end());
    const Expr term = both[0] * run + at[dim];
    const Contribution one =
        contribute(body, unflattened(min(term, terms - 1), sources), with(at, dim, 0));
    return Write{in_table(both[0], with(at, dim, one.row)), one.value,
                 one.mask & body.is_in_range(term, terms)};
  };
  const Tensor zeros = site.filled(math_type(type), in_table(kPrivateTables, sizes), 0);
  const Tensor tables = scattered(site, zeros, {Combine::Sum, true},
                                  in_table(kPrivateTables, with(sizes, dim, run)), write);
  return site.computed(tables.dtype, sizes, [&](Body& body, const Position& at) {
    return Window(body, {kPrivateTables}).fold(Combine::Sum, [&](const Position& table) {
      return body.load(tables, in_table(table[0], at));
    });
  });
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

bool has_hot_rows(Expr rows, Expr terms) {
  return terms->hint / kFewestTermsOfHotRow >= rows->hint;
}

Tensor sums_by_row(const Site& site, DType type, int dim, const std::vector<Expr>& sources,
                   const Contribute& contribute) {
  return sums_by_row(site, type, site.layout_for(0), dim, sources, contribute);
}

Tensor sums_by_row(const Site& site, DType type, const Layout& layout, int dim,
                   const std::vector<Expr>& sources, const Contribute& contribute) {
  const std::vector<Expr>& sizes = layout.sizes;
  const Expr rows = sizes[dim];
  const Expr terms = product(sources);
  const Expr width = product(with(sizes, dim, 1));
  if (!site.on_cpu() && is_worth_sorting(rows, terms, width)) {
    Tensor sums = site.lowering().allocate(type, site.device(), layout);
    site.fill(sums, [&](Body& body, const Position& at) {
      return Window(body, sources).fold(Combine::Sum, [&](const Position& source) {
        const Contribution one = contribute(body, source, at);
        const Value key =
            one.mask ? select(one.mask, body.index(one.row), -1) : body.index(one.row);
        return select(equal(key, body.index(at[dim])), one.value, 0);
      });
    });
    return sums;
  }
  if (site.on_cpu() && has_hot_rows(rows, terms) && width->hint <= kWidestPrivateTable)
    return sums_of_private_tables(site, type, sizes, dim, sources, contribute);
  std::vector<Expr> walked = sizes;
  walked.insert(walked.erase(walked.begin() + dim), sources.begin(), sources.end());
  const auto write = [&](Body& body, Position at) {
    const Position source(at.begin() + dim, at.begin() + dim + count(sources));
    at.insert(at.erase(at.begin() + dim, at.begin() + dim + count(sources)), 0);
    const Contribution one = contribute(body, source, at);
    return Write{with(at, dim, one.row), one.value, one.mask};
  };
  return scattered(site, site.filled(math_type(type), sizes, 0), {Combine::Sum, true}, walked,
                   write);
}

void give_sums_by_row(const Site& site, int dim, const std::vector<Expr>& sources,
                      const Contribute& contribute) {
  give_converted(site, 0, sums_by_row(site, site.result().dtype, dim, sources, contribute));
}

void give_converted(const Site& site, int result, const Tensor& tensor) {
  const DType type = site.result(result).dtype;
  site.give(result, tensor.dtype == type
                        ? tensor
                        : site.lowering().copy(tensor, type, site.layout_for(result)));
}

}  // namespace fw
