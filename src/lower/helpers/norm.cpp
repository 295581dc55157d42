#include "lower/helpers/norm.h"

#include <cmath>

namespace fw {
namespace {

// A row this short stays in registers or cache, where two passes cost less than Welford's update.
constexpr int64_t kLongestRowForTwoPasses = 8192;

struct Moments {
  Value mean;
  Value variance;
};

Moments by_welford(const Row& row, const Window::Element& x) {
  const Value mean = row.fold(Combine::Mean, x);
  return {mean, row.fold(Combine::M2, x) / row.count(mean.dtype())};
}

// Dividing by a small deviation magnifies any error of the mean, so a constant row's must be exact.
Moments in_two_passes(const Site& site, const Norm& norm, const Row& row,
                      const Window::Element& x) {
  const Value count = row.count(norm.type());
  const auto mean_square_about = [&](Value center) {
    return row.sum([&](const Position& at) { return (x(at) - center) * (x(at) - center); }) / count;
  };
  // Eager's CUDA kernel survives a row of the lowest number, whose plain sum would overflow.
  const bool is_scaled = !site.on_cpu() && norm.input.dtype != DType::F16;
  const auto sum_of_parts = [&](auto share) {
    return row.sum([&](const Position& at) { return x(at) * share; });
  };
  if (is_half(norm.input.dtype)) {
    // A float has enough spare digits to add this many equal halves exactly.
    constexpr double kShare = 0x1p-16;
    const Value mean = is_scaled ? sum_of_parts(kShare) / (count * kShare) : row.sum(x) / count;
    return {mean, mean_square_about(mean)};
  }
  const Value guess = is_scaled ? sum_of_parts(1 / count) : row.sum(x) * (1 / count);
  // The second pass also measures what rounding did to the first.
  const Value error = row.sum([&](const Position& at) { return x(at) - guess; }) / count;
  const Value square = mean_square_about(guess);
  return {guess + error,
          select(equal(square, HUGE_VAL), square, maximum(square - error * error, 0))};
}

// A weight that is constant along each row moves out of the sums, which are then the very sums
// that the gradients of the weight and the bias need.
bool weight_varies(const Norm& norm) {
  return norm.weight &&
         !(norm.weight->rank() == norm.input.rank() && norm.weight->sizes == norm.shape.kept());
}

GradientSums gradient_means(const Site& site, const Norm& norm, const Tensor& gradient) {
  GradientSums means{site.temporary(norm.type(), norm.shape.kept()),
                     site.temporary(norm.type(), norm.shape.kept())};
  for_each_row(site, norm.shape, [&](const Row& row) {
    const auto g = [&](const Position& at) {
      return weighted_for_sums(row.body, norm, gradient, at);
    };
    const Value share = 1 / row.count(norm.type());
    row.store(means.plain, share * row.sum(g));
    row.store(means.projected, share * row.sum([&](const Position& at) {
      return g(at) * norm.normalized(row.body, at);
    }));
  });
  return means;
}

}  // namespace

std::optional<Tensor> optional_tensor(const Site& site, int arg, const Reshape& reshape) {
  return site.has(arg) ? std::optional(reshape(site.tensor(arg))) : std::nullopt;
}

Value inverse_root(Value variance, Value epsilon) {
  return apply(OpKind::Rsqrt, variance + epsilon);
}

Tensor measure(const Site& site, Norm& norm, int epsilon, bool is_row_contiguous) {
  const bool two_passes = is_row_contiguous && norm.shape.count()->hint <= kLongestRowForTwoPasses;
  const Tensor mean = site.temporary(norm.type(), norm.shape.kept());
  Tensor variance = site.temporary(norm.type(), norm.shape.kept());
  norm.inverse_deviation = site.temporary(norm.type(), norm.shape.kept());
  for_each_row(site, norm.shape, [&](const Row& row) {
    const auto x = [&](const Position& at) { return norm.get(row.body, norm.input, at); };
    const auto [center, spread] =
        two_passes && !row.is_unrolled() ? in_two_passes(site, norm, row, x) : by_welford(row, x);
    row.store(mean, center);
    row.store(variance, spread);
    row.store(norm.inverse_deviation,
              inverse_root(spread, site.operand(row.body, epsilon, {}, norm.type())));
  });
  norm.mean = mean;
  return variance;
}

void normalize(const Site& site, const Norm& norm, const std::optional<Tensor>& bias,
               const Tensor& output) {
  site.fill(output, [&](Body& body, const Position& at) {
    const Value x = norm.normalized(body, at);
    if (!bias) return norm.weighted(body, x, at);
    const Value shift = norm.get(body, *bias, at);
    return norm.weight ? fused_multiply_add(x, norm.get(body, *norm.weight, at), shift) : x + shift;
  });
}

void give_statistics(const Site& site, const Norm& norm, const Reshape& reshape) {
  int result = 1;
  for (const auto& statistic : {norm.mean, std::optional(norm.inverse_deviation)}) {
    if (!statistic) continue;
    const Tensor saved = site.output(result++);
    if (saved.numel() == 0) continue;
    site.fill(reshape(saved),
              [&](Body& body, const Position& at) { return body.load(*statistic, at); });
  }
}

Value weighted_for_sums(Body& body, const Norm& norm, const Tensor& tensor, const Position& at) {
  const Value value = norm.get(body, tensor, at);
  return weight_varies(norm) ? norm.weighted(body, value, at) : value;
}

void input_gradient(const Site& site, const Norm& norm, const Tensor& gradient,
                    const GradientSums& means, const Tensor& result) {
  site.fill(result, [&](Body& body, const Position& at) {
    Value g = weighted_for_sums(body, norm, gradient, at);
    if (norm.mean) g = g - body.load(means.plain, at);
    g = fused_multiply_add(-norm.normalized(body, at), body.load(means.projected, at), g);
    const Value scale = norm.get(body, norm.inverse_deviation, at);
    return g * (weight_varies(norm) ? scale : norm.weighted(body, scale, at));
  });
}

void input_gradient(const Site& site, const Norm& norm, const Tensor& gradient,
                    const Tensor& result) {
  input_gradient(site, norm, gradient, gradient_means(site, norm, gradient), result);
}

void parameter_gradients(const Site& site, const Norm& norm, const Tensor& gradient,
                         const std::vector<int>& summed, const Reshape& reshape) {
  for_each_row(site, ReducedShape(norm.input.sizes, summed), [&](const Row& row) {
    for (const int result : {1, 2}) {
      if (!site.wants(result)) continue;
      row.store(reshape(site.output(result)), row.sum([&](const Position& at) {
        const Value g = norm.get(row.body, gradient, at);
        return result == 1 ? g * norm.normalized(row.body, at) : g;
      }));
    }
  });
}

}  // namespace fw
