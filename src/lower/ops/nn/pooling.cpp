// Max and average pooling, plain and adaptive, in two and three dimensions. A backward gathers from
// the windows that cover each input element, so it needs no atomics.

#include "lower/helpers/separable.h"
#include "lower/helpers/window.h"
#include "support/containers.h"

namespace fw {
namespace {

// Up to so many taps, a window is as fast in one pass as in one for each dimension.
constexpr int64_t kMostTapsInOnePass = 9;
constexpr int64_t kLeastOverlapToSeparate = 4;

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

  // Gives the pooling along one of its dimensions.
  [[nodiscard]] Pool along(int dim) const {
    Pool one = *this;
    one.first_ = dim;
    one.along_ = {along_[dim - first_]};
    return one;
  }

  // Tells whether a pass for each dimension is faster than one over whole windows.
  [[nodiscard]] bool is_worth_separating(bool is_backward, bool on_cpu) const {
    Expr taps = 1;
    Expr overlap = 1;
    for (const Windows& windows : along_) {
      taps *= is_backward ? windows.most_covering() : windows.most_elements();
      overlap *= windows.adaptive ? 1 : ceil_div(windows.kernel, windows.stride);
    }
    // Adaptive windows are found by division, and a CPU is slow on the short rows of a window.
    if (is_backward && std::ranges::any_of(along_, &Windows::adaptive)) return true;
    if (on_cpu && taps->hint > kLargestUnrolledWindow && along_.back().outputs != 1) return true;
    return taps->hint > kMostTapsInOnePass && overlap->hint >= kLeastOverlapToSeparate;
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
Value position_of(Value best, const Window& window, const Window::Element& exists,
                  const Window::Element& element, const Window::Element& position) {
  return abs(window.fold(Combine::Min, [&](const Position& step) {
    const Value flat = position(step);
    const Value wins = exists(step) & (equal(element(step), best) | is_nan(element(step)));
    return select(wins, select(is_nan(best), -flat, flat),
                  best.body->constant(highest_of(flat.dtype()), flat.dtype()));
  }));
}

// This takes fewer operations where the positions are known to rise.
Value position_in_unrolled(Body& body, const Pool& pool, const Window& window, const Position& at,
                           const Window::Element& element, Value best) {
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

struct Maxima {
  Tensor values;
  std::optional<Tensor> positions = {};  // Without them, each value is where it lies.
};

// `pass` is the whole `pool`, or one of its dimensions.
void find_maxima(const Site& site, const Pool& pool, const Pool& pass, const Maxima& from,
                 const Tensor& values, const Tensor& positions) {
  site.loop(values.sizes, [&](Body& body, const Position& at) {
    const Window window = pass.window(body, &Windows::most_elements);
    const auto exists = [&](const Position& step) { return pass.input_of(body, at, step).exists; };
    const auto element = [&](const Position& step) {
      const Tap tap = pass.input_of(body, at, step);
      const Value x = body.read(from.values, tap.at, tap.exists);
      return select(tap.exists, x, body.constant(lowest_of(x.dtype()), x.dtype()));
    };
    const auto position = [&](const Position& step) {
      const Tap tap = pass.input_of(body, at, step);
      return from.positions ? body.load(*from.positions, tap.at, tap.exists)
                            : pool.flat_position(body, tap.at);
    };
    const Value best = window.fold(Combine::Max, element);
    body.store(values, at, best);
    body.store(positions, at,
               window.is_unrolled() && &pass == &pool
                   ? position_in_unrolled(body, pool, window, at, element, best)
                   : position_of(best, window, exists, element, position));
  });
}

void max_pool(const Site& site, int dims, bool is_adaptive) {
  const Tensor input = site.tensor(0);
  Pool pool(dims, input.sizes, site.result().layout.sizes);
  is_adaptive ? pool.make_adaptive() : pool.read_arguments(site, 1, true);
  const Tensor values = site.output(0);
  const Tensor positions = site.output(1);
  const Expr pixels = product(std::span(input.sizes).last(dims));
  site.lowering().set_bound(site.node().results[1], pixels);
  if (!pool.is_worth_separating(false, site.on_cpu()))
    return find_maxima(site, pool, pool, {input}, values, positions);
  Maxima from{input};
  // No dimension has shrunk before the first pass, which so can tell a value's position.
  const auto order = separable_order(input.sizes, values.sizes, last_dims(input, dims));
  for (const int dim : std::span(order).first(dims - 1)) {
    const auto sizes = with(from.values.sizes, dim, values.sizes[dim]);
    const Tensor best = between_passes(site, input, input.dtype, sizes);
    const Tensor where = between_passes(site, input, type_of_positions(pixels), sizes);
    find_maxima(site, pool, pool.along(dim), from, best, where);
    from = {best, where};
  }
  find_maxima(site, pool, pool.along(order.back()), from, values, positions);
}

// Windows that take their maxima from the same row, and span the same columns, agree on the column.
// So each pass sums the gradients that agree on one more coordinate.
void max_pool_backward_separably(const Site& site, const Pool& pool, int dims, Tensor gradient,
                                 Tensor chosen) {
  const std::vector<Expr>& sizes = site.result().layout.sizes;
  const DType narrow = type_of_positions(product(std::span(sizes).last(dims)));
  for (const int dim : last_dims(gradient, dims)) {
    const auto passed = with(gradient.sizes, dim, sizes[dim]);
    const Tensor sums = between_passes(site, gradient, math_type(gradient.dtype), passed);
    const Tensor agreed = between_passes(site, gradient, narrow, passed);
    const Pool pass = pool.along(dim);
    site.loop(passed, [&](Body& body, const Position& at) {
      Position corner = at;
      std::fill(corner.begin() + dim + 1, corner.end(), 0);
      const Value first = pool.flat_position(body, corner);
      const Value end = first + body.index(product(std::span(sizes).subspan(dim + 1)), narrow);
      const Window window = pass.window(body, &Windows::most_covering);
      const auto if_chosen = [&](const Tensor& tensor, DType type, double otherwise) {
        return [&, type, otherwise](const Position& step) {
          const Tap tap = pass.output_of(body, at, step);
          const Value where = body.load(chosen, tap.at, tap.exists).to(narrow);
          const Value is_here =
              dim + 1 == count(sizes) ? equal(where, first) : (where >= first) & (where < end);
          return select(tap.exists & is_here, body.load(tensor, tap.at, tap.exists).to(type),
                        otherwise);
        };
      };
      body.store(sums, at, window.fold(Combine::Sum, if_chosen(gradient, sums.dtype, 0)));
      body.store(agreed, at, window.fold(Combine::Max, if_chosen(chosen, narrow, -1)));
    });
    gradient = sums;
    chosen = agreed;
  }
  give_copy(site, gradient);
}

void max_pool_backward(const Site& site, int dims, bool is_adaptive) {
  const Tensor gradient = site.tensor(0);
  const Tensor chosen = site.tensor(is_adaptive ? 2 : 7);
  Pool pool(dims, site.result().layout.sizes, gradient.sizes);
  is_adaptive ? pool.make_adaptive() : pool.read_arguments(site, 2, true);
  if (pool.is_worth_separating(true, site.on_cpu()))
    return max_pool_backward_separably(site, pool, dims, gradient, chosen);
  site.compute([&](Body& body, const Position& at) {
    const Value here = pool.flat_position(body, at);
    return pool.window(body, &Windows::most_covering).fold(Combine::Sum, [&](const Position& step) {
      const Tap tap = pool.output_of(body, at, step);
      const Value where = body.load(chosen, tap.at, tap.exists).to(here.dtype());
      return select(tap.exists & equal(where, here), body.read(gradient, tap.at, tap.exists), 0);
    });
  });
}

Site::Element window_sum(const Pool& pool, const Tensor& from, bool is_backward) {
  return [=](Body& body, const Position& at) {
    const Window window =
        pool.window(body, is_backward ? &Windows::most_covering : &Windows::most_elements);
    return window.fold(Combine::Sum, [&](const Position& step) {
      const Tap tap = is_backward ? pool.output_of(body, at, step) : pool.input_of(body, at, step);
      return select(tap.exists, body.read(from, tap.at, tap.exists), 0);
    });
  };
}

// `arg` is the index of the kernel size, or kNone for adaptive pooling.
void average_pool(const Site& site, int dims, int arg, bool backward) {
  const Tensor source = site.tensor(0);
  const auto& result = site.result().layout.sizes;
  const DType type = math_type(source.dtype);
  Pool pool(dims, backward ? result : source.sizes, backward ? source.sizes : result);
  if (arg == kNone) {
    pool.make_adaptive();
  } else {
    pool.read_arguments(site, arg, false);
  }
  const auto divisor = [&](Body& body, const Position& output) {
    const bool overridden = arg != kNone && site.has(arg + 5);
    return body.index(
        overridden ? site.size(arg + 5) : pool.elements(output, arg != kNone && site.flag(arg + 4)),
        type);
  };
  Tensor terms = source;
  if (backward) {
    terms = between_passes(site, source, type, source.sizes);
    site.fill(terms, [&](Body& body, const Position& at) {
      return body.read(source, at) / divisor(body, at);
    });
  }
  Site::Element total = window_sum(pool, terms, backward);
  if (pool.is_worth_separating(backward, site.on_cpu())) {
    const auto pass = [&](const Tensor& from, int dim) {
      return window_sum(pool.along(dim), from, backward);
    };
    total = [sums = separably(site, terms, last_dims(source, dims), type, pass)](
                Body& body, const Position& at) { return body.load(sums, at); };
  }
  site.compute([&](Body& body, const Position& at) {
    return backward ? total(body, at) : total(body, at) / divisor(body, at);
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
