// Operators that put one tensor into a part of another, or of zeros.

#include "lower/helpers/strip.h"

namespace fw {
namespace {

// Fewer or smaller changes do better as one loop that selects among the parts. But that needs all
// of them at once, and tests each for every element.
constexpr int kFewestChangesInPlace = 4;
constexpr int64_t kFewestBytesInPlace = 1 << 20;

bool is_better_in_place(const Site& site, const Tensor& base, const Tensor& part) {
  if (2 * part.numel()->hint > base.numel()->hint || part.numel() == 0) return false;
  return site.lowering().is_version_of_input(base) ||
         (site.lowering().changes_in_chain(site.node().results[0]) >= kFewestChangesInPlace &&
          base.numel()->hint * size_of(base.dtype) >= kFewestBytesInPlace);
}

// Gives `part` on the strip, and `base` or zero elsewhere.
void embed(const Site& site, const Strip& strip, const Tensor& part, std::optional<Tensor> base) {
  const DType type = site.result().dtype;
  const Expr length = part.sizes[strip.dim];
  if (base) {
    site.inherit_storage();
    const Tensor window = base->narrowed(strip.dim, strip.start, length, strip.step);
    if (auto done = site.lowering().after_user_kernel(*base, window, part))
      return site.give(0, *done);
  }
  if (base && is_better_in_place(site, *base, part)) {
    return site.give(0, site.lowering().update(*base, [&](const Tensor& target) {
      const Tensor window = target.narrowed(strip.dim, strip.start, length, strip.step);
      return site.loop(part.sizes, [&](Body& body, const Position& at) {
        body.store(window, at, body.load(part, at));
      });
    }));
  }
  site.compute([&](Body& body, const Position& at) {
    const Expr offset = at[strip.dim] - strip.start;
    const Expr inside = floor_div(offset, strip.step);
    const Value hit =
        body.is_in_range(inside, length) & body.is_nonnegative(-mod(offset, strip.step));
    const Value other = base ? body.load(*base, at) : body.constant(0, type);
    if (part.numel() == 0) return other;
    const Position source = with(at, strip.dim, Expr::within(inside, length));
    return select(hit, body.load(part, source, hit).to(type), other);
  });
}

// A result that is stored anyway is best written with no test for each element.
bool is_worth_filling_first(const Site& site, const Tensor& part) {
  constexpr int64_t kFewestElementsForEach = 32;
  const AtenValue& result = site.result();
  const int64_t elements = result.layout.numel()->hint;
  return (site.lowering().is_returned(result.storage) ||
          site.lowering().is_materialized(result.storage)) &&
         elements * size_of(result.dtype) >= kFewestBytesInPlace && is_less(0, part.numel()) &&
         elements >= kFewestElementsForEach * part.numel()->hint;
}

// The offset and the two dimensions are the arguments from `arg` on.
void embed_diagonal(const Site& site, int arg, const Tensor& part, std::optional<Tensor> base) {
  const int rank = site.result().layout.rank();
  const Expr offset = site.integer(arg);
  const int rows = site.dim(arg + 1, rank);
  const int columns = site.dim(arg + 2, rank);
  if (base) site.inherit_storage();
  if (is_worth_filling_first(site, part)) {
    const Tensor whole =
        base ? *base : site.filled(site.result().dtype, site.result().layout.sizes, 0);
    return site.give(0, site.lowering().update(whole, [&](const Tensor& target) {
      return site.loop(part.sizes, [&](Body& body, const Position& source) {
        Position at(source.begin(), source.end() - 1);
        for (const int dim : {std::min(rows, columns), std::max(rows, columns)})
          at.insert(at.begin() + dim, source.back() + max(dim == rows ? -offset : offset, 0));
        body.store(target, at, body.load(part, source));
      });
    }));
  }
  site.compute([&](Body& body, const Position& at) {
    const Value other = base ? body.load(*base, at) : body.constant(0, site.result().dtype);
    if (part.numel() == 0) return other;
    Position source;
    for (int dim = 0; dim < rank; ++dim) {
      if (dim != rows && dim != columns) source.push_back(at[dim]);
    }
    source.push_back(Expr::within(at[is_nonnegative(offset) ? rows : columns], part.sizes.back()));
    const Value hit = body.is_in_range(at[columns] - at[rows] - offset, 1);
    return select(hit, body.load(part, source, hit).to(other.dtype()), other);
  });
}

void embed_strided(const Site& site) {
  Lowering& lowering = site.lowering();
  const AtenValue& result = site.result();
  const Tensor part = site.tensor(1);
  site.inherit_storage();
  const Layout window{site.sizes(2), site.sizes(3)};
  const Expr start =
      site.has(4) ? site.size(4) - lowering.storage_offset(site.argument(0).value) : 0;
  const Tensor base = lowering.tensor(site.argument(0).value);
  if (auto done =
          lowering.after_user_kernel(base, {window, base.buffer, base.offset + start}, part))
    return site.give(0, *done);
  const Expr room = result.layout.numel();
  decline_unless(result.layout.is_dense() && window.is_injective() && is_nonnegative(start) &&
                     is_nonnegative(room - start - window.reach()),
                 "its window may overlap itself or leave the tensor");
  const auto write = [&](const Tensor& target) {
    return site.loop(window.sizes, [&](Body& body, const Position& at) {
      body.store({View{window, target.buffer, start}, target.dtype, target.device}, at,
                 body.load(part, at));
    });
  };
  if (window.numel() != room) {
    return site.give(0, lowering.update(lowering.as_traced(site.argument(0).value), write));
  }
  const Tensor fresh = lowering.allocate(result.dtype, result.device, result.layout);
  write(fresh);
  site.give(0, fresh);
}

}  // namespace

void add_embed_rules(Rules& rules) {
  using S = const Site&;
  const auto slice = [](S site) { return Strip::of_slice(site, 2, site.result().layout.sizes); };
  const auto select = [](S site) { return Strip::of_select(site, 2, site.result().layout.sizes); };
  rules.add("slice_scatter",
            [=](S site) { embed(site, slice(site), site.tensor(1), site.tensor(0)); });
  rules.add("slice_backward",
            [=](S site) { embed(site, slice(site), site.tensor(0), std::nullopt); });
  rules.add("select_scatter", [=](S site) {
    const Strip strip = select(site);
    embed(site, strip, site.tensor(1).unsqueezed(strip.dim), site.tensor(0));
  });
  rules.add("select_backward", [=](S site) {
    const Strip strip = select(site);
    embed(site, strip, site.tensor(0).unsqueezed(strip.dim), std::nullopt);
  });
  rules.add("diagonal_scatter",
            [](S site) { embed_diagonal(site, 2, site.tensor(1), site.tensor(0)); });
  rules.add("diagonal_backward",
            [](S site) { embed_diagonal(site, 2, site.tensor(0), std::nullopt); });
  rules.add("diag_embed", [](S site) { embed_diagonal(site, 1, site.tensor(0), std::nullopt); });
  rules.add("as_strided_scatter", embed_strided);
}

}  // namespace fw
