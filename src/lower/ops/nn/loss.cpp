// Losses, and their backward forms.

#include "lower/helpers/pointwise.h"
#include "lower/helpers/reduction.h"

namespace fw {
namespace {

using X = const Operands&;

enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reduction_at(const Site& site, int arg) {
  return static_cast<Reduction>(site.integer(arg));
}

Rule elementwise_loss(int reduction_arg, const Formula& formula) {
  return [=](const Site& site) {
    const Reduction reduction = reduction_at(site, reduction_arg);
    if (reduction == Reduction::None) return pointwise(formula)(site);
    const Tensor input = site.tensor(0);
    decline_unless(input.sizes == site.tensor(1).sizes, "its input and target differ in shape");
    const Tensor result = site.output();
    for_each_row(site, ReducedShape::trailing(input.sizes, input.rank()), [&](const Row& row) {
      const Value total = row.sum([&](const Position& at) {
        return formula(Operands(site, row.body, at, result.dtype)).rounded_to(result.dtype);
      });
      row.store(result, reduction == Reduction::Mean ? total / row.count(total.dtype()) : total);
    });
  };
}

// The first arguments are the gradient, the input and the target. As in eager, the factors that are
// known to be small come first, so that no product overflows early.
Rule loss_backward(double factor, const std::function<Value(X, Value difference)>& slope,
                   int reduction = 3) {
  return pointwise([=](X x) {
    Value scale = x[0].like(factor);
    if (reduction_at(x.site, reduction) == Reduction::Mean)
      scale = scale / x.body.index(x.site.tensor(1).numel(), scale.dtype());
    return scale * slope(x, x[1] - x[2]) * x[0];
  });
}

Value smooth_l1(X x) {
  const Value distance = abs(x[0] - x[1]);
  const Value beta = x.unrounded(3);
  return select(distance < beta, 0.5 * distance * distance / beta, distance - 0.5 * beta);
}

Value huber(X x) {
  const Value distance = abs(x[0] - x[1]);
  const Value delta = x.unrounded(3);
  return select(distance < delta, 0.5 * distance * distance, delta * (distance - 0.5 * delta));
}

Value cross_entropy_with_logits(X x) {
  Value log_sigmoid = minimum(x[0], 0) - log1p(exp(-abs(x[0])));
  if (x.site.has(3)) log_sigmoid = log_sigmoid * ((x[3] - 1) * x[1] + 1);
  const Value loss = (1 - x[1]) * x[0] - log_sigmoid;
  return x.site.has(2) ? loss * x[2] : loss;
}

Value cross_entropy_of_probability(X x) {
  // Eager computes this in the tensor's own type.
  const auto term = [&](Value factor, Value logarithm) {
    return (factor.rounded_to(x.common()) * maximum(logarithm.rounded_to(x.common()), -100))
        .rounded_to(x.common());
  };
  const Value loss = term(x[1] - 1, log1p(-x[0])) - term(x[1], log(x[0]));
  for (const int arg : {0, 1}) {
    x.body.require(
        (x[arg] >= 0) & (x[arg] <= 1),
        cat("all elements of ", arg == 0 ? "input" : "target", " should be between 0 and 1"));
  }
  return x.site.has(2) ? loss.rounded_to(x.common()) * x[2] : loss;
}

// The class that a sample of a negative log-likelihood loss names.
struct Label {
  Value counts;  // False for the ignored class.
  Expr position;
  Value weight;
};

// The arguments from `first` on are input, target, weight, reduction and ignored class.
Label label_at(const Site& site, Body& body, int first, const Position& sample) {
  const Tensor input = site.tensor(first);
  const Expr classes = input.sizes[input.rank() > 1 ? 1 : 0];
  decline_unless(classes != 0, "there are no classes");
  const Tensor targets = site.tensor(first + 1);
  const Value target =
      body.load(targets, sample.empty() ? Position(targets.rank()) : sample).to(DType::I64);
  const Value counts = unequal(target, body.index(site.size(first + 4)));
  const Expr position = body.checked(target, classes, Negatives::Raise, site.name(), counts);
  const DType type = math_type(input.dtype);
  return {
      counts, position,
      site.has(first + 2) ? body.read(site.tensor(first + 2), {position}) : body.constant(1, type)};
}

void likelihood_loss(const Site& site) {
  const Tensor input = site.tensor(0);
  const int class_dim = input.rank() > 1 ? 1 : 0;
  std::vector<Expr> samples = input.sizes;
  samples.erase(samples.begin() + class_dim);
  const auto loss = [&](Body& body, Position at) {
    const Label label = label_at(site, body, 0, at);
    at.insert(at.begin() + class_dim, label.position);
    return select(label.counts, -body.read(input, at) * label.weight, 0);
  };
  const Reduction reduction = reduction_at(site, 3);
  const Tensor result = site.output(0);
  const Tensor total_weight = site.output(1);
  if (reduction == Reduction::None && class_dim == 1) {
    site.fill(result, loss);
    site.fill(total_weight,
              [&](Body& body, const Position&) { return body.constant(0, input.dtype); });
    return;
  }
  const ReducedShape shape = ReducedShape::trailing(samples, input.rank() - 1);
  const auto weights = [&](const Row& row) {
    return row.sum([&](const Position& at) {
      const Label label = label_at(site, row.body, 0, at);
      return select(label.counts, label.weight, 0);
    });
  };
  // The total weight has a loop of its own, so that a gradient need not wait for the loss.
  for_each_row(site, shape, [&](const Row& row) { row.store(total_weight, weights(row)); });
  for_each_row(site, shape, [&](const Row& row) {
    const Value total = row.sum([&](const Position& at) { return loss(row.body, at); });
    row.store(result, reduction == Reduction::Mean ? total / weights(row) : total);
  });
}

void likelihood_loss_backward(const Site& site) {
  const Tensor input = site.tensor(1);
  const int class_dim = input.rank() > 1 ? 1 : 0;
  const Expr classes = input.sizes[class_dim];
  site.compute([&](Body& body, const Position& at) {
    Position sample = at;
    sample.erase(sample.begin() + class_dim);
    const Label label = label_at(site, body, 1, sample);
    Value gradient = body.read(site.tensor(0), sample);
    if (reduction_at(site, 4) == Reduction::Mean) {
      gradient = (gradient / body.read(site.tensor(6), {})).rounded_to(input.dtype);
    }
    const Value is_named = equal(body.narrow_index(at[class_dim], classes),
                                 body.narrow_index(label.position, classes));
    return select(is_named, select(label.counts, -gradient * label.weight, 0), 0);
  });
}

}  // namespace

void add_loss_rules(Rules& rules) {
  rules.add("mse_loss", elementwise_loss(2, [](X x) {
              const Value difference = (x[0] - x[1]).rounded_to(x.common());
              return difference * difference;
            }));
  rules.add("smooth_l1_loss", elementwise_loss(2, smooth_l1));
  rules.add("huber_loss", elementwise_loss(2, huber));
  rules.add("binary_cross_entropy_with_logits", elementwise_loss(4, cross_entropy_with_logits));
  rules.add("binary_cross_entropy", elementwise_loss(3, cross_entropy_of_probability));
  rules.add("binary_cross_entropy_backward",
            loss_backward(
                1,
                [](X x, Value difference) {
                  const Value slope = difference / maximum((1 - x[1]) * x[1], 1e-12);
                  return x.site.has(3) ? slope * x[3] : slope;
                },
                4));
  rules.add("soft_margin_loss", elementwise_loss(2, [](X x) { return log1p(exp(-x[0] * x[1])); }));
  rules.add("soft_margin_loss_backward", loss_backward(1, [](X x, Value) {
              const Value z = exp(-x[2] * x[1]);
              return -x[2] * z / (1 + z);
            }));
  rules.add("mse_loss_backward", loss_backward(2, [](X, Value difference) { return difference; }));
  rules.add("smooth_l1_loss_backward", loss_backward(1, [](X x, Value difference) {
              const Value beta = x.unrounded(4);
              const Value inside = select(difference >= beta, 1, difference / beta);
              return select(difference <= -beta, -1, inside);
            }));
  rules.add("huber_loss_backward", loss_backward(1, [](X x, Value difference) {
              return minimum(maximum(difference, -x.unrounded(4)), x.unrounded(4));
            }));
  rules.add("nll_loss_forward nll_loss2d_forward", likelihood_loss);
  rules.add("nll_loss_backward nll_loss2d_backward", likelihood_loss_backward);
}

}  // namespace fw
