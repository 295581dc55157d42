// Padding with a constant, by reflection and by replication.

#include "lower/site.h"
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

// What the padding along one dimension adds to the gradient of the input at `position`.
// gradient(position, counts) reads the padded gradient, and gives 0 outside it.
using Read = std::function<Value(Expr position, Value counts)>;
using FoldBack = Value (*)(Body&, const Read& gradient, Expr position, Expr size, Expr before,
                           Expr after);

Value from_mirrors(Body& body, const Read& gradient, Expr position, Expr size, Expr before,
                   Expr /*after*/) {
  return gradient(before - position, body.is_nonnegative(position - 1)) +
         gradient(before + 2 * (size - 1) - position, body.is_nonnegative(size - 2 - position));
}

Value from_replicas(Body& body, const Read& gradient, Expr position, Expr size, Expr before,
                    Expr after) {
  return Window(body, {max(max(before, after), 1)}).fold(Combine::Sum, [&](const Position& step) {
    return gradient(before - 1 - step[0], body.is_nonnegative(-position)) +
           gradient(before + size + step[0], body.is_nonnegative(position - (size - 1)));
  });
}

// Folds back one dimension after the other, and fusion then joins those loops.
Rule edge_pad_backward(FoldBack fold_back) {
  return [fold_back](const Site& site) {
    Tensor gradient = site.tensor(0);
    for (const auto& padded : padding_before(site, 2, gradient.rank())) {
      const int dim = padded.first;
      const Expr before = padded.second;
      const Expr size = site.result().layout.sizes[dim];
      const Expr length = gradient.sizes[dim];
      gradient = site.computed(
          math_type(gradient.dtype), with(gradient.sizes, dim, size),
          [&](Body& body, const Position& at) {
            const Read read = [&](Expr position, Value counts) {
              counts = counts & body.is_in_range(position, length);
              return select(
                  counts,
                  body.read(gradient, with(at, dim, Expr::within(position, length)), counts), 0);
            };
            return read(at[dim] + before, {}) +
                   fold_back(body, read, at[dim], size, before, length - size - before);
          });
    }
    site.compute([&](Body& body, const Position& at) { return body.load(gradient, at); });
  };
}

}  // namespace

void add_padding_rules(Rules& rules) {
  rules.add("constant_pad_nd", constant_pad);
  for (const int dims : {1, 2, 3}) {
    rules.add(cat("reflection_pad", dims, "d"), edge_pad(reflected));
    rules.add(cat("replication_pad", dims, "d"), edge_pad(clamped));
    rules.add(cat("reflection_pad", dims, "d_backward"), edge_pad_backward(from_mirrors));
    rules.add(cat("replication_pad", dims, "d_backward"), edge_pad_backward(from_replicas));
  }
}

}  // namespace fw
