// Padding with a constant, by reflection and by replication.

#include "lower/helpers/separable.h"
#include "support/containers.h"

namespace fw {
namespace {

// Gives each padded dimension, and how much is added before it.
std::vector<std::pair<int, Expr>> padding_before(const Site& site, int arg, int rank) {
  const auto amounts = site.sizes(arg);
  std::vector<std::pair<int, Expr>> padded;
  for (int i = 0; i < count(amounts); i += 2) padded.emplace_back(rank - 1 - i / 2, amounts[i]);
  return padded;
}

void constant_pad(const Site& site) {
  const Tensor input = site.tensor(0);
  site.compute([&](Body& body, const Position& at) {
    site.require_fitting(2, input.dtype);
    const Value filler = site.operand(body, 2, {}, input.dtype);
    if (input.numel() == 0) return filler;
    Position source = at;
    Value inside;
    for (const auto& [dim, before] : padding_before(site, 1, input.rank())) {
      inside = inside & body.is_in_range(at[dim] - before, input.sizes[dim]);
      source[dim] = Expr::within(at[dim] - before, input.sizes[dim]);
    }
    return select(inside, body.load(input, source, inside), filler);
  });
}

Rule edge_pad(Expr (*fold_back)(Expr position, Expr last)) {
  return [fold_back](const Site& site) {
    const Tensor input = site.tensor(0);
    site.compute([&](Body& body, Position at) {
      for (const auto& [dim, before] : padding_before(site, 1, input.rank())) {
        at[dim] = Expr::within(fold_back(at[dim] - before, input.sizes[dim] - 1), input.sizes[dim]);
      }
      return body.load(input, at);
    });
  };
}

Expr reflected(Expr position, Expr last) {
  const Expr mirrored = max(position, -position);
  return min(mirrored, 2 * last - mirrored);
}

Expr clamped(Expr position, Expr last) { return min(max(position, 0), last); }

// A padded gradient along one dimension.
struct Padded {
  Tensor gradient;
  int dim;
  Expr size;  // It does not count the padding.
  Expr before;

  // Gives 0 outside the gradient, and where it does not count.
  Value read(Body& body, const Position& at, Expr position, Value counts = {}) const {
    const Expr length = gradient.sizes[dim];
    counts = counts & body.is_in_range(position, length);
    return select(counts,
                  body.read(gradient, with(at, dim, Expr::within(position, length)), counts), 0);
  }
};

Site::Element with_mirrors(const Site& /*site*/, const Padded& padded) {
  return [=](Body& body, const Position& at) {
    const auto& [gradient, dim, size, before] = padded;
    return padded.read(body, at, before + at[dim]) +
           (padded.read(body, at, before - at[dim], body.is_nonnegative(at[dim] - 1)) +
            padded.read(body, at, before + 2 * (size - 1) - at[dim],
                        body.is_nonnegative(size - 2 - at[dim])));
  };
}

// Each border is summed once, and not by every element.
Site::Element with_replicas(const Site& site, const Padded& padded) {
  const auto border = [&](Expr start, Expr width) {
    const Tensor& gradient = padded.gradient;
    Tensor sums = between_passes(site, gradient, math_type(gradient.dtype),
                                 with(gradient.sizes, padded.dim, 1));
    site.fill(sums, [&](Body& body, const Position& at) {
      return Window(body, {max(width, 1)}).fold(Combine::Sum, [&](const Position& step) {
        return padded.read(body, at, start + step[0], body.is_nonnegative(width - 1));
      });
    });
    return sums;
  };
  const Expr end = padded.before + padded.size;
  const Tensor first = border(0, padded.before);
  const Tensor last = border(end, padded.gradient.sizes[padded.dim] - end);
  return [=](Body& body, const Position& at) {
    const Expr position = at[padded.dim];
    const auto read = [&](const Tensor& sums, Value counts) {
      return select(counts, body.load(sums, with(at, padded.dim, 0)), 0);
    };
    return padded.read(body, at, padded.before + position) +
           (read(first, body.is_nonnegative(-position)) +
            read(last, body.is_nonnegative(position - (padded.size - 1))));
  };
}

Rule edge_pad_backward(Site::Element (*fold_back)(const Site&, const Padded&)) {
  return [fold_back](const Site& site) {
    const Tensor gradient = site.tensor(0);
    const auto padded = padding_before(site, 2, gradient.rank());
    const auto pass = [&](const Tensor& from, int dim) {
      const Expr before = padded[gradient.rank() - 1 - dim].second;
      return fold_back(site, {from, dim, site.result().layout.sizes[dim], before});
    };
    give_copy(site, separably(site, gradient, last_dims(gradient, count(padded)),
                              math_type(gradient.dtype), pass));
  };
}

}  // namespace

void add_padding_rules(Rules& rules) {
  rules.add("constant_pad_nd", constant_pad);
  for (const int dims : {1, 2, 3}) {
    rules.add(cat("reflection_pad", dims, "d"), edge_pad(reflected));
    rules.add(cat("replication_pad", dims, "d"), edge_pad(clamped));
    rules.add(cat("reflection_pad", dims, "d_backward"), edge_pad_backward(with_mirrors));
    rules.add(cat("replication_pad", dims, "d_backward"), edge_pad_backward(with_replicas));
  }
}

}  // namespace fw
