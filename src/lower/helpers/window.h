#pragma once

#include "symbolic/expr.h"

namespace fw {

inline constexpr int64_t kLargestUnrolledWindow = 27;

// The windows along one dimension.
struct Windows {
  Expr inputs;
  Expr outputs;
  bool adaptive = false;
  Expr kernel = 1;
  Expr stride = 1;
  Expr padding = 0;
  Expr dilation = 1;

  [[nodiscard]] Expr start(Expr window) const {
    return adaptive ? floor_div(window * inputs, outputs) : window * stride - padding;
  }
  // Gives the end before it is clipped to the input.
  [[nodiscard]] Expr end(Expr window) const {
    return adaptive ? ceil_div((window + 1) * inputs, outputs) : start(window) + reach();
  }
  [[nodiscard]] Expr reach() const { return (kernel - 1) * dilation + 1; }
  [[nodiscard]] Expr most_elements() const {
    return adaptive ? ceil_div(inputs, outputs) + 1 : kernel;
  }
  [[nodiscard]] Expr elements(Expr window, bool with_padding) const {
    if (adaptive) return end(window) - start(window);
    if (with_padding) return min(end(window), inputs + padding) - start(window);
    return min(end(window), inputs) - max(start(window), 0);
  }
  // These give the last window that starts at or before `input`, and how many may cover it.
  [[nodiscard]] Expr last_covering(Expr input) const {
    return adaptive ? ceil_div((input + 1) * outputs, inputs) - 1
                    : floor_div(input + padding, stride);
  }
  [[nodiscard]] Expr most_covering() const {
    return adaptive ? ceil_div(outputs, inputs) + 1 : ceil_div(reach(), stride);
  }
};

}  // namespace fw
