// Sliding windows laid out as columns, and such columns added back into an image.

#include "lower/helpers/window.h"
#include "lower/site.h"

namespace fw {
namespace {

// The arguments from `arg` on are the kernel size, dilation, padding and stride.
Windows image_windows(const Site& site, int arg, int which, Expr size) {
  const auto given = [&](int offset) {
    const auto values = site.sizes(arg + offset);
    return values[values.size() == 1 ? 0 : which];
  };
  Windows windows{.inputs = size,
                  .outputs = 0,
                  .kernel = given(0),
                  .stride = given(3),
                  .padding = given(2),
                  .dilation = given(1)};
  windows.outputs = floor_div(size + 2 * windows.padding - windows.reach(), windows.stride) + 1;
  return windows;
}

// One of the windows that may cover an input element, and the element's position in it.
struct Cover {
  Expr window;
  Expr tap;
  Value exists;
};

Cover cover(Body& body, const Windows& windows, Expr input, Expr step) {
  const Expr window = windows.last_covering(input) - (windows.most_covering() - 1) + step;
  const Expr distance = input - windows.start(window);
  const Expr tap = floor_div(distance, windows.dilation);
  return {Expr::within(window, windows.outputs), Expr::within(tap, windows.kernel),
          body.is_in_range(window, windows.outputs) & body.is_in_range(tap, windows.kernel) &
              body.is_nonnegative(-mod(distance, windows.dilation))};
}

void image_to_columns(const Site& site) {
  const Tensor image = site.tensor(0);
  const Windows down = image_windows(site, 1, 0, image.sizes.end()[-2]);
  const Windows across = image_windows(site, 1, 1, image.sizes.back());
  site.compute([&](Body& body, const Position& at) {
    const Position tap =
        unflattened(at.end()[-2], {image.sizes.end()[-3], down.kernel, across.kernel});
    const Position window = unflattened(at.back(), {down.outputs, across.outputs});
    const Expr y = down.start(window[0]) + tap[1] * down.dilation;
    const Expr x = across.start(window[1]) + tap[2] * across.dilation;
    const Value inside = body.is_in_range(y, down.inputs) & body.is_in_range(x, across.inputs);
    const Position source = {at[0], tap[0], Expr::within(y, down.inputs),
                             Expr::within(x, across.inputs)};
    return select(inside, body.load(image, source, inside), 0);
  });
}

void columns_to_image(const Site& site) {
  const Tensor columns = site.tensor(0);
  const auto& sizes = site.result().layout.sizes;
  const Windows down = image_windows(site, 2, 0, sizes.end()[-2]);
  const Windows across = image_windows(site, 2, 1, sizes.back());
  decline_unless(columns.dtype != DType::Bool, "it adds bools");
  site.compute([&](Body& body, const Position& at) {
    const Window covering(body, {down.most_covering(), across.most_covering()},
                          kLargestUnrolledWindow);
    return covering.fold(Combine::Sum, [&](const Position& step) {
      const Cover y = cover(body, down, at.end()[-2], step[0]);
      const Cover x = cover(body, across, at.back(), step[1]);
      const Expr row = (at.end()[-3] * down.kernel + y.tap) * across.kernel + x.tap;
      const Value exists = y.exists & x.exists;
      return select(exists,
                    body.read(columns, {at[0], row, y.window * across.outputs + x.window}, exists),
                    0);
    });
  });
}

void unfold_backward(const Site& site) {
  const Tensor gradient = site.tensor(0);
  const auto& sizes = site.result().layout.sizes;
  decline_unless(!sizes.empty() && is_float(gradient.dtype), "it has no dimension, or no floats");
  const int dim = site.dim(2, site.result().layout.rank());
  const Windows windows{.inputs = sizes[dim],
                        .outputs = gradient.sizes[dim],
                        .kernel = site.size(3),
                        .stride = site.size(4)};
  site.compute([&](Body& body, const Position& at) {
    return Window(body, {windows.most_covering()}).fold(Combine::Sum, [&](const Position& step) {
      const Cover one = cover(body, windows, at[dim], step[0]);
      Position source = with(at, dim, one.window);
      source.push_back(one.tap);
      return select(one.exists, body.read(gradient, source, one.exists), 0);
    });
  });
}

}  // namespace

void add_window_rules(Rules& rules) {
  rules.add("im2col", image_to_columns);
  rules.add("col2im", columns_to_image);
  rules.add("unfold_backward", unfold_backward);
}

}  // namespace fw
