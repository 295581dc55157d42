#pragma once

#include "lower/helpers/reduction.h"

// What all kinds of normalisation share.
namespace fw {

// All tensors broadcast against `input`.
struct Norm {
  Tensor input;
  ReducedShape shape;  // What the statistics are taken over.
  std::optional<Tensor> weight = {};
  std::optional<Tensor> mean = {};  // Missing for RMS norm.
  Tensor inverse_deviation = {};

  [[nodiscard]] DType type() const { return math_type(input.dtype); }
  Value get(Body& body, const Tensor& tensor, const Position& at) const {
    return body.load(tensor, at).to(type());
  }
  Value normalized(Body& body, const Position& at) const {
    const Value x = get(body, input, at);
    return (mean ? x - get(body, *mean, at) : x) * get(body, inverse_deviation, at);
  }
  Value weighted(Body& body, Value value, const Position& at) const {
    return weight ? value * get(body, *weight, at) : value;
  }
};

using Reshape = std::function<Tensor(const Tensor&)>;

// The sums of the gradient, and of its product with the normalized input.
struct GradientSums {
  Tensor plain;
  Tensor projected;
};

std::optional<Tensor> optional_tensor(const Site& site, int arg, const Reshape& reshape);
Value inverse_root(Value variance, Value epsilon);
// Sets the norm's mean and inverse deviation, and returns the biased variance.
Tensor measure(const Site& site, Norm& norm, int epsilon, bool is_row_contiguous);
void normalize(const Site& site, const Norm& norm, const std::optional<Tensor>& bias,
               const Tensor& output);
// Gives results 1 and 2: the statistics that the backward needs.
void give_statistics(const Site& site, const Norm& norm, const Reshape& reshape);
Value weighted_for_sums(Body& body, const Norm& norm, const Tensor& tensor, const Position& at);
// Computes the gradient of the input, when the statistics came from it.
void input_gradient(const Site& site, const Norm& norm, const Tensor& gradient,
                    const GradientSums& means, const Tensor& result);
void input_gradient(const Site& site, const Norm& norm, const Tensor& gradient,
                    const Tensor& result);
// Gives results 1 and 2, where wanted: the gradients of the weight and the bias.
void parameter_gradients(const Site& site, const Norm& norm, const Tensor& gradient,
                         const std::vector<int>& summed, const Reshape& reshape);

}  // namespace fw
