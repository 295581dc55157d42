// Layer, RMS, group and batch normalisation: one computation over different dimensions.

#include "lower/helpers/norm.h"
#include "support/containers.h"

namespace fw {
namespace {

// With fewer points to a channel, its own sums would cost too much beside them.
constexpr int64_t kSmallestPlane = 128;

Tensor unchanged(const Tensor& tensor) { return tensor; }

Norm over_trailing_dimensions(const Site& site, int input, int shape, int weight) {
  const Tensor x = site.tensor(input);
  return {x, ReducedShape::trailing(x.sizes, count(site.sizes(shape))),
          optional_tensor(site, weight, unchanged)};
}

void layer_norm(const Site& site) {
  Norm norm = over_trailing_dimensions(site, 0, 1, 2);
  measure(site, norm, 4, true);
  normalize(site, norm, optional_tensor(site, 3, unchanged), site.output());
  give_statistics(site, norm, unchanged);
}

void rms_norm(const Site& site) {
  Norm norm = over_trailing_dimensions(site, 0, 1, 2);
  norm.inverse_deviation = row_values(site, norm.shape, norm.type(), [&](const Row& row) {
    const Value squares = row.sum([&](const Position& at) {
      const Value x = norm.get(row.body, norm.input, at);
      return x * x;
    });
    const Value epsilon = site.has(3) ? site.operand(row.body, 3, {}, norm.type())
                                      : squares.like(norm.type() == DType::F64 ? 0x1p-52 : 0x1p-23);
    return inverse_root(squares / row.count(norm.type()), epsilon);
  });
  normalize(site, norm, std::nullopt, site.output());
  give_statistics(site, norm, unchanged);
}

Rule trailing_norm_backward(bool is_centered) {
  return [is_centered](const Site& site) {
    const int deviation = is_centered ? 4 : 3;
    Norm norm = over_trailing_dimensions(site, 1, 2, deviation + 1);
    if (is_centered) norm.mean = site.tensor(3);
    norm.inverse_deviation = site.tensor(deviation);
    if (site.wants(0)) input_gradient(site, norm, site.tensor(0), site.output());
    std::vector<int> leading;
    for (int dim = 0; dim < norm.input.rank() - count(site.sizes(2)); ++dim) leading.push_back(dim);
    parameter_gradients(site, norm, site.tensor(0), leading, unchanged);
  };
}

// Appends dimensions of size 1 up to `rank`.
Tensor padded(Tensor tensor, int rank) {
  while (tensor.rank() < rank) tensor = tensor.unsqueezed(tensor.rank());
  return tensor;
}

Tensor with_groups(Tensor tensor, int dim, Expr groups) {
  const Expr members = floor_div(tensor.sizes[dim], groups);
  tensor = tensor.unsqueezed(dim);
  tensor.sizes[dim] = groups;
  tensor.sizes[dim + 1] = members;
  tensor.strides[dim] = tensor.strides[dim + 1] * members;
  return tensor;
}

// Group norm sees (batch, channels, ...) as (batch, groups, members, ...).
struct Grouping {
  Expr groups;
  int rank;

  [[nodiscard]] Tensor data(const Tensor& tensor) const { return with_groups(tensor, 1, groups); }
  [[nodiscard]] Reshape statistic() const {
    return [this](const Tensor& tensor) { return padded(tensor, rank); };
  }
  [[nodiscard]] Reshape parameter() const {
    return
        [this](const Tensor& t) { return padded(with_groups(t, 0, groups).unsqueezed(0), rank); };
  }
  [[nodiscard]] Norm norm(const Site& site, int input, int weight) const {
    const Tensor x = data(site.tensor(input));
    return {x, ReducedShape::trailing(x.sizes, rank - 2),
            optional_tensor(site, weight, parameter())};
  }
};

std::vector<int> batch_and_dimensions_from(int first, int rank) {
  std::vector<int> dims = {0};
  for (int dim = first; dim < rank; ++dim) dims.push_back(dim);
  return dims;
}

// A plane holds the points of one channel of one sample.
ReducedShape planes_of(const Norm& norm) {
  return ReducedShape::trailing(norm.input.sizes, norm.input.rank() - 3);
}

// With channels last, a group lies in short runs, so each channel is measured by itself first.
void measure_by_channel(const Site& site, Norm& norm, int epsilon) {
  const ReducedShape planes = planes_of(norm);
  const Tensor means = site.temporary(norm.type(), planes.kept());
  const Tensor variances = site.temporary(norm.type(), planes.kept());
  for_each_row(site, planes, [&](const Row& row) {
    const auto x = [&](const Position& at) { return norm.get(row.body, norm.input, at); };
    row.store(means, row.fold(Combine::Mean, x));
    row.store(variances, row.fold(Combine::M2, x) / row.count(norm.type()));
  });
  const Tensor mean = site.temporary(norm.type(), norm.shape.kept());
  norm.inverse_deviation = site.temporary(norm.type(), norm.shape.kept());
  for_each_row(site, ReducedShape(planes.kept(), {2}), [&](const Row& row) {
    const auto own_mean = [&](const Position& at) { return row.body.load(means, at); };
    const Value within = row.sum([&](const Position& at) { return row.body.load(variances, at); });
    const Value spread = (within + row.fold(Combine::M2, own_mean)) / row.count(norm.type());
    row.store(mean, row.fold(Combine::Mean, own_mean));
    row.store(norm.inverse_deviation,
              inverse_root(spread, site.operand(row.body, epsilon, {}, norm.type())));
  });
  norm.mean = mean;
}

// The sums of each channel serve the gradients of the input, the weight and the bias alike.
void gradients_by_channel(const Site& site, const Norm& norm, const Tensor& gradient,
                          const Grouping& grouping) {
  const ReducedShape planes = planes_of(norm);
  const GradientSums sums{site.temporary(norm.type(), planes.kept()),
                          site.temporary(norm.type(), planes.kept())};
  for_each_row(site, planes, [&](const Row& row) {
    const auto g = [&](const Position& at) { return norm.get(row.body, gradient, at); };
    row.store(sums.plain, row.sum(g));
    row.store(sums.projected,
              row.sum([&](const Position& at) { return g(at) * norm.normalized(row.body, at); }));
  });
  const auto group_mean = [&](const Tensor& of_channels) {
    return row_values(site, ReducedShape(planes.kept(), {2}), norm.type(), [&](const Row& row) {
      const Value total = row.sum(
          [&](const Position& at) { return weighted_for_sums(row.body, norm, of_channels, at); });
      return total / row.body.index(norm.shape.count(), norm.type());
    });
  };
  if (site.wants(0))
    input_gradient(site, norm, gradient, {group_mean(sums.plain), group_mean(sums.projected)},
                   grouping.data(site.output()));
  for_each_row(site, ReducedShape(planes.kept(), {0}), [&](const Row& row) {
    for (const int result : {1, 2}) {
      if (!site.wants(result)) continue;
      row.store(grouping.parameter()(site.output(result)), row.sum([&](const Position& at) {
        return row.body.load(result == 1 ? sums.projected : sums.plain, at);
      }));
    }
  });
}

bool has_large_planes(const Norm& norm) { return planes_of(norm).count()->hint >= kSmallestPlane; }

void group_norm(const Site& site) {
  const Grouping grouping{site.size(6), site.tensor(0).rank() + 1};
  Norm norm = grouping.norm(site, 0, 1);
  const bool has_channels_last = norm.input.strides[2] == 1 && norm.input.sizes[2] != 1;
  if (has_channels_last && has_large_planes(norm)) {
    measure_by_channel(site, norm, 7);
  } else {
    measure(site, norm, 7, false);
  }
  normalize(site, norm, optional_tensor(site, 2, grouping.parameter()),
            grouping.data(site.output()));
  give_statistics(site, norm, grouping.statistic());
}

void group_norm_backward(const Site& site) {
  const Grouping grouping{site.size(8), site.tensor(1).rank() + 1};
  Norm norm = grouping.norm(site, 1, 4);
  norm.mean = grouping.statistic()(site.tensor(2));
  norm.inverse_deviation = grouping.statistic()(site.tensor(3));
  const Tensor gradient = grouping.data(site.tensor(0));
  if (has_large_planes(norm)) return gradients_by_channel(site, norm, gradient, grouping);
  if (site.wants(0)) input_gradient(site, norm, gradient, grouping.data(site.output()));
  parameter_gradients(site, norm, gradient, batch_and_dimensions_from(3, grouping.rank),
                      grouping.parameter());
}

Reshape per_channel(const Tensor& input) {
  return [rank = input.rank()](const Tensor& tensor) { return padded(tensor.unsqueezed(0), rank); };
}

Norm over_channels(const Site& site, int input, int weight) {
  const Tensor x = site.tensor(input);
  return {x, ReducedShape(x.sizes, batch_and_dimensions_from(2, x.rank())),
          optional_tensor(site, weight, per_channel(x))};
}

void use_running_statistics(const Site& site, Norm& norm, int running_mean, int epsilon) {
  const Reshape channels = per_channel(norm.input);
  norm.mean = channels(site.tensor(running_mean));
  norm.inverse_deviation = site.temporary(norm.type(), norm.shape.kept());
  site.fill(norm.inverse_deviation, [&](Body& body, const Position& at) {
    return inverse_root(norm.get(body, channels(site.tensor(running_mean + 1)), at),
                        site.operand(body, epsilon, {}, norm.type()));
  });
}

// Gives results 3 and 4. `variance` is missing outside training, where they keep their values.
void advance_running_statistics(const Site& site, const Norm& norm,
                                const std::optional<Tensor>& variance, int momentum) {
  const Reshape channels = per_channel(norm.input);
  for (const int arg : {3, 4}) {
    site.fill(channels(site.output(arg)), [&](Body& body, const Position& at) {
      const Value old = norm.get(body, channels(site.tensor(arg)), at);
      if (!variance || !norm.mean) return old;
      const Value count = body.index(norm.shape.count(), norm.type());
      const Value current =
          arg == 3 ? body.load(*norm.mean, at) : body.load(*variance, at) * (count / (count - 1));
      const Value rate = site.operand(body, momentum, {}, norm.type());
      return (1 - rate) * old + rate * current;
    });
  }
}

// Epsilon follows momentum. `training` is an argument's index, or kNone for evaluation.
Rule batch_norm(int training, int momentum) {
  return [=](const Site& site) {
    Norm norm = over_channels(site, 0, 1);
    const bool is_training = training != kNone && site.flag(training);
    decline_unless(!is_training || site.wants(3) || !site.is_tensor(3),
                   "it updates running statistics in place");
    std::optional<Tensor> variance;
    if (is_training) {
      variance = measure(site, norm, momentum + 1, false);
    } else {
      use_running_statistics(site, norm, 3, momentum + 1);
    }
    normalize(site, norm, optional_tensor(site, 2, per_channel(norm.input)), site.output());
    give_statistics(site, norm, per_channel(norm.input));
    if (site.wants(3)) advance_running_statistics(site, norm, variance, momentum);
  };
}

void batch_norm_backward(const Site& site) {
  Norm norm = over_channels(site, 1, 2);
  const Tensor gradient = site.tensor(0);
  const Reshape channels = per_channel(norm.input);
  if (site.flag(7)) {
    norm.mean = channels(site.tensor(5));
    norm.inverse_deviation = channels(site.tensor(6));
  } else {
    use_running_statistics(site, norm, 3, 8);
  }
  parameter_gradients(site, norm, gradient, batch_and_dimensions_from(2, gradient.rank()),
                      channels);
  if (!site.wants(0)) return;
  if (site.flag(7)) return input_gradient(site, norm, gradient, site.output());
  site.compute([&](Body& body, const Position& at) {
    return norm.get(body, gradient, at) *
           norm.weighted(body, norm.get(body, norm.inverse_deviation, at), at);
  });
}

}  // namespace

void add_norm_rules(Rules& rules) {
  rules.add("native_layer_norm", layer_norm);
  rules.add("native_layer_norm_backward", trailing_norm_backward(true));
  rules.add("_fused_rms_norm", rms_norm);
  rules.add("_fused_rms_norm_backward", trailing_norm_backward(false));
  rules.add("native_group_norm", group_norm);
  rules.add("native_group_norm_backward", group_norm_backward);
  rules.add("native_batch_norm _native_batch_norm_legit_functional", batch_norm(5, 6));
  rules.add("_native_batch_norm_legit.no_stats", batch_norm(3, 4));
  rules.add("_native_batch_norm_legit_no_training", batch_norm(kNone, 5));
  rules.add("native_batch_norm_backward", batch_norm_backward);
}

}  // namespace fw
