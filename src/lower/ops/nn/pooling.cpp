// Max and average pooling, plain and adaptive, in two and three dimensions. A backward gathers from
// the windows that cover each input element, so it needs no atomics.

#include "lower/helpers/window.h"
#include "lower/site.h"
#include "support/containers.h"

namespace fw {
namespace {

// A point of a window: where it lies in the other tensor, and whether it exists.
struct Tap {
  Position at;
  Value exists;
};

class Pool {
 public:
  Pool(int dims, const std::vector<Expr>& inputs, const std::vector<Expr>& outputs)
      : first_(count(inputs) - dims) {
    for (int dim = first_; dim < count(inputs); ++dim)
      along_.push_back({inputs[dim], outputs[dim]});
  }

  // Reads kernel size, stride and padding, and perhaps dilation, from `arg` on.
  void read_arguments(const Site& site, int arg, bool dilated) {
    for (int i = 0; i < count(along_); ++i) {
      const auto given = [&](int offset) {
        auto values = site.sizes(arg + offset);
        if (values.empty()) values = site.sizes(arg);
        return values[values.size() == 1 ? 0 : i];
      };
      along_[i].kernel = given(0);
      along_[i].stride = given(1);
      along_[i].padding = given(2);
      if (dilated) along_[i].dilation = given(3);
    }
  }

  void make_adaptive() {
    for (Windows& windows : along_) {
      const auto size = exact_div(windows.inputs, windows.outputs);
      windows.adaptive = !size;
      windows.kernel = windows.stride = size.value_or(1);
    }
  }

  [[nodiscard]] Window window(Body& body, Expr (Windows::*extent)() const) const {
    std::vector<Expr> sizes;
    sizes.reserve(along_.size());
    for (const Windows& windows : along_) sizes.push_back((windows.*extent)());
    return {body, sizes, kLargestUnrolledWindow};
  }

  Tap input_of(Body& body, const Position& output, const Position& step) const {
    Tap tap{output, {}};
    for (int i = 0; i < count(along_); ++i) {
      const Windows& w = along_[i];
      const Expr position = w.start(output[first_ + i]) + step[i] * w.dilation;
      tap.exists = tap.exists & body.is_in_range(position, w.inputs);
      if (w.adaptive)
        tap.exists = tap.exists & body.is_nonnegative(w.end(output[first_ + i]) - 1 - position);
      tap.at[first_ + i] = Expr::within(position, w.inputs);
    }
    return tap;
  }

  // Steps go through the windows in rising order, which is the order that eager adds them in.
  Tap output_of(Body& body, const Position& input, const Position& step) const {
    Tap tap{input, {}};
    for (int i = 0; i < count(along_); ++i) {
      const Windows& w = along_[i];
      const Expr window = w.last_covering(input[first_ + i]) - (w.most_covering() - 1) + step[i];
      tap.exists = tap.exists & body.is_in_range(window, w.outputs) &
                   body.is_nonnegative(w.end(window) - 1 - input[first_ + i]);
      tap.at[first_ + i] = Expr::within(window, w.outputs);
    }
    return tap;
  }

  // Gives the position within one image, which is how PyTorch records where a maximum was.
  Value flat_position(Body& body, const Position& input) const {
    std::vector<Expr> sizes;
    sizes.reserve(along_.size());
    for (const Windows& windows : along_) sizes.push_back(windows.inputs);
    const Layout image = Layout::contiguous(sizes);
    return body.narrow_index(image.offset_of({input.begin() + first_, input.end()}), image.numel());
  }

  [[nodiscard]] Expr elements(const Position& output, bool with_padding) const {
    Expr total = 1;
    for (int i = 0; i < count(along_); ++i)
      total *= along_[i].elements(output[first_ + i], with_padding);
    return total;
  }

 private:
  int first_;
  std::vector<Windows> along_;
};

// Eager records the first maximum, but the last NaN.
Value position_of_maximum(Body& body, const Pool& pool, const Window& window, const Position& at,
                          const Window::Element& element, Value best) {
  if (!window.is_unrolled()) {
    return abs(window.fold(Combine::Min, [&](const Position& step) {
      const Tap tap = pool.input_of(body, at, step);
      const Value flat = pool.flat_position(body, tap.at);
      const Value wins = tap.exists & (equal(element(step), best) | is_nan(element(step)));
      return select(wins, select(is_nan(best), -flat, flat),
                    body.constant(highest_of(flat.dtype()), flat.dtype()));
    }));
  }
  Value first;
  Value last_nan;
  const auto& steps = window.points();
  for (size_t i = 0; i < steps.size(); ++i) {
    const Position& backwards = steps[steps.size() - 1 - i];
    const Tap tap = pool.input_of(body, at, backwards);
    const Value flat = pool.flat_position(body, tap.at);
    first = first ? select(tap.exists & equal(element(backwards), best), flat, first) : flat;
    const Value onwards = pool.flat_position(body, pool.input_of(body, at, steps[i]).at);
    last_nan = last_nan ? select(is_nan(element(steps[i])), onwards, last_nan) : onwards;
  }
  return select(is_nan(best), last_nan, first);
}

void max_pool(const Site& site, int dims, bool is_adaptive) {
  const Tensor input = site.tensor(0);

  Pool pool(dims, input.sizes, site.result().layout.sizes);
  is_adaptive ? pool.make_adaptive() : pool.read_arguments(site, 1, true);
  const Tensor values = site.output(0);
  const Tensor positions = site.output(1);
  site.lowering().set_bound(site.node().results[1], product(std::span(input.sizes).last(dims)));
  site.loop(values.sizes, [&](Body& body, const Position& at) {
    const Window window = pool.window(body, &Windows::most_elements);
    const auto element = [&](const Position& step) {
      const Tap tap = pool.input_of(body, at, step);
      const Value x = body.read(input, tap.at, tap.exists);
      return select(tap.exists, x, body.constant(lowest_of(x.dtype()), x.dtype()));
    };
    const Value best = window.fold(Combine::Max, element);
    body.store(values, at, best);
    body.store(positions, at, position_of_maximum(body, pool, window, at, element, best));
  });
}

void max_pool_backward(const Site& site, int dims, bool is_adaptive) {
  const Tensor gradient = site.tensor(0);
  Pool pool(dims, site.result().layout.sizes, gradient.sizes);
  is_adaptive ? pool.make_adaptive() : pool.read_arguments(site, 2, true);
  site.compute([&](Body& body, const Position& at) {
    const Value here = pool.flat_position(body, at);
    return pool.window(body, &Windows::most_covering).fold(Combine::Sum, [&](const Position& step) {
      const Tap tap = pool.output_of(body, at, step);
      const Value chosen =
          body.load(site.tensor(is_adaptive ? 2 : 7), tap.at, tap.exists).to(here.dtype());
      return select(tap.exists & equal(chosen, here), body.read(gradient, tap.at, tap.exists), 0);
    });
  });
}

// `arg` is the index of the kernel size, or kNone for adaptive pooling.
void average_pool(const Site& site, int dims, int arg, bool backward) {
  const Tensor source = site.tensor(0);

  const auto& result = site.result().layout.sizes;
  Pool pool(dims, backward ? result : source.sizes, backward ? source.sizes : result);
  if (arg == kNone) {
    pool.make_adaptive();
  } else {
    pool.read_arguments(site, arg, false);
  }
  site.compute([&](Body& body, const Position& at) {
    const auto divisor = [&](const Position& output) {
      const bool overridden = arg != kNone && site.has(arg + 5);
      return body.index(overridden ? site.size(arg + 5)
                                   : pool.elements(output, arg != kNone && site.flag(arg + 4)),
                        math_type(source.dtype));
    };
    const Window window =
        pool.window(body, backward ? &Windows::most_covering : &Windows::most_elements);
    const Value total = window.fold(Combine::Sum, [&](const Position& step) {
      const Tap tap = backward ? pool.output_of(body, at, step) : pool.input_of(body, at, step);
      const Value x = body.read(source, tap.at, tap.exists);
      return select(tap.exists, backward ? x / divisor(tap.at) : x, 0);
    });
    return backward ? total : total / divisor(at);
  });
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  using S = const Site&;
  for (const int dims : {2, 3}) {
    const auto add = [&](std::string_view prefix, std::string_view suffix, const Rule& rule) {
      rules.add(cat(prefix, "_pool", dims, "d", suffix), rule);
    };
    add("max", "_with_indices", [dims](S site) { max_pool(site, dims, false); });
    add("adaptive_max", "", [dims](S site) { max_pool(site, dims, true); });
    add("max", "_with_indices_backward", [dims](S site) { max_pool_backward(site, dims, false); });
    add("adaptive_max", "_backward", [dims](S site) { max_pool_backward(site, dims, true); });
    add("avg", "", [dims](S site) { average_pool(site, dims, 1, false); });
    add("avg", "_backward", [dims](S site) { average_pool(site, dims, 2, true); });
    add("_adaptive_avg", "", [dims](S site) { average_pool(site, dims, kNone, false); });
    add("_adaptive_avg", "_backward", [dims](S site) { average_pool(site, dims, kNone, true); });
  }
}

}  // namespace fw
