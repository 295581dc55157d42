#pragma once

#include "ir/program.h"

namespace fw {

// One result of a convolution or of its backward. A window of `image` times `weight` gives a point
// of `features`, and each of the three is a sum over products of the other two.
struct Convolution {
  enum class Part : uint8_t { Features, Image, Weight };

  // Gives one for each result of the call, or none if any of them has no form as a loop.
  static std::vector<Convolution> of(const Call* call);

  [[nodiscard]] const View& result() const { return this->*result_member(); }
  View& result() { return this->*result_member(); }
  [[nodiscard]] bool is_depthwise() const {
    return weight.sizes[0] == groups && weight.sizes[1] == 1;
  }
  [[nodiscard]] Expr taps() const { return product(std::span(weight.sizes).subspan(2)); }

  // Gives the work as an implicit GEMM, without the bias.
  [[nodiscard]] Loop as_matmul(const std::vector<Buffer>& buffers) const;
  // Gives a depthwise convolution's work with its window unrolled.
  [[nodiscard]] Loop as_stencil(const std::vector<Buffer>& buffers) const;

  Part computed = Part::Features;
  int place = 0;  // It is this one of the call's results.
  View image = {};
  View weight = {};
  View features = {};
  std::optional<View> bias = {};
  std::vector<int64_t> strides = {};
  std::vector<int64_t> paddings = {};
  std::vector<int64_t> dilations = {};
  int64_t groups = 1;

  [[nodiscard]] View Convolution::*result_member() const {
    return computed == Part::Weight  ? &Convolution::weight
           : computed == Part::Image ? &Convolution::image
                                     : &Convolution::features;
  }
};

// Gives a backward's call with `result` at that place. An empty argument means that it is not
// wanted.
Call with_result(Call backward, int place, const Argument& result);

}  // namespace fw
