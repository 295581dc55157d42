// Resizing of images: nearest, linear and cubic, with or without antialiasing.
//
// Along each dimension the operator is a product with a banded matrix, and its backward one with
// that matrix's transpose. So the backward gathers too, and needs no atomics.

#include <cmath>

#include <bit>
#include "lower/helpers/cubic.h"
#include "lower/helpers/separable.h"
#include "lower/helpers/window.h"
#include "support/containers.h"

namespace fw {
namespace {

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

struct Method {
  Filter filter;
  bool antialiases = false;

  [[nodiscard]] bool is_nearest() const { return filter < Filter::Linear; }
  // Counts the pixels under the filter, before antialiasing stretches it.
  [[nodiscard]] int width() const { return is_nearest() ? 1 : filter == Filter::Linear ? 2 : 4; }
};

// Positions are computed in f32, and are off by less than one part in so many.
constexpr int64_t kPositionPrecision = 1 << 21;
// A scale factor enters sizes as a fraction with this denominator.
constexpr int64_t kFixedPoint = 1 << 16;
constexpr int64_t kLongestCheckedDimension = 1 << 20;

// Row r of the matrix has `taps` entries, from column firsts[r] on.
struct Band {
  Expr taps;
  Tensor firsts;
  std::optional<Tensor> ends = {};     // If set, the entries stop before this column.
  std::optional<Tensor> weights = {};  // They are indexed by tap and row, and else are all 1.

  // Columns beyond either end repeat the outermost one.
  Value column(Body& body, Expr row, Expr tap, Expr columns) const {
    const Value unclamped = body.load(firsts, {row}) + body.index(tap, DType::I32);
    return minimum(maximum(unclamped, 0), body.index(columns - 1, DType::I32));
  }
  Value has(Body& body, Expr row, Expr tap) const {
    if (!ends) return {};
    return body.load(firsts, {row}) + body.index(tap, DType::I32) < body.load(*ends, {row});
  }
  // Gives the sum of `term` times the entries of a row.
  Value sum(Body& body, Expr row, const std::function<Value(Expr tap)>& term) const {
    return Window(body, {taps}, kLargestUnrolledWindow)
        .fold(Combine::Sum, [&](const Position& tap) {
          Value product = term(tap[0]);
          if (weights) product = product * body.load(*weights, {tap[0], row});
          return select(has(body, row, tap[0]), product, 0);
        });
  }
};

// The map from inputs to outputs along one dimension.
class Resizing {
 public:
  // Without a `factor`, or with aligned corners, the sizes set the scale.
  Resizing(const Site& site, Method method, Expr inputs, Expr outputs, bool aligns_corners,
           std::optional<double> factor)
      : site_(site),
        method_(method),
        inputs_(inputs),
        outputs_(outputs),
        aligns_corners_(aligns_corners),
        factor_(aligns_corners || factor <= 0 ? std::nullopt : factor),
        type_(method.is_nearest() ? DType::F32 : math_type(site.result().dtype)) {
    decline_unless(max(inputs, outputs)->hint < INT32_MAX / 2 && factor_ < kFixedPoint &&
                       factor_.value_or(1) * kFixedPoint > 1,
                   "a dimension or its scale is too large");
    decline_unless(!may_pass_for(1) && !(method.filter == Filter::Nearest && may_pass_for(2)),
                   "eager's kernels differ on whether its scale or its sizes count");
  }

  [[nodiscard]] bool is_identity() const { return inputs_ == outputs_ && factor_.value_or(1) == 1; }

  // Gives how often each input is repeated, if that is all there is to it.
  [[nodiscard]] std::optional<int64_t> repeats() const {
    const int64_t times = exact_div(outputs_, inputs_).value_or(0).constant().value_or(0);
    if (!method_.is_nearest() || times < 1 ||
        factor_.value_or(static_cast<double>(times)) != static_cast<double>(times))
      return std::nullopt;
    if (std::has_single_bit(static_cast<uint64_t>(times))) return times;
    if (!inputs_.constant() || outputs_->number > kLongestCheckedDimension) return std::nullopt;
    // With some scales, rounding takes the first repetition from the input before.
    const auto scale = static_cast<float>(1.0 / static_cast<double>(times));
    for (int64_t input = 0; method_.filter == Filter::Nearest && input < inputs_->number; ++input) {
      if (static_cast<float>(input * times) * scale < static_cast<float>(input))
        return std::nullopt;
    }
    return times;
  }

  [[nodiscard]] Band forward() const {
    const auto table = [&](Value (Resizing::*entry)(Value) const) {
      return site_.computed(DType::I32, {outputs_}, [&](Body& body, const Position& at) {
        body.require(body.is_nonnegative(INT32_MAX / 2 - max(inputs_, outputs_)),
                     cat(site_.name(), ": a dimension is too large"));
        return (this->*entry)(body.index(at[0], type_));
      });
    };
    Band band{method_.width(), table(&Resizing::first_tap)};
    if (method_.is_nearest()) return band;
    if (method_.antialiases) {
      band.taps = min(inputs_, max(band.taps + 1, most_points(inputs_, outputs_, true)));
      band.ends = table(&Resizing::end_of_taps);
    }
    band.weights =
        site_.computed(type_, {band.taps, outputs_}, [&](Body& body, const Position& at) {
          return weight(body.index(at[1], type_), body.index(at[0], type_));
        });
    if (!method_.antialiases) return band;
    const Tensor totals = site_.computed(type_, {outputs_}, [&](Body& body, const Position& at) {
      return band.sum(body, at[0], [&](Expr) { return body.constant(1, type_); });
    });
    band.weights = site_.computed(type_, {band.taps, outputs_},
                                  [&, raw = *band.weights](Body& body, const Position& at) {
                                    const Value total = body.load(totals, {at[1]});
                                    return body.load(raw, at) / select(equal(total, 0), 1, total);
                                  });
    return band;
  }

  [[nodiscard]] Band backward() const {
    if (method_.is_nearest() && !site_.on_cpu()) return nearest_backward_on_gpu();
    const Band band = forward();
    const Expr taps = most_outputs_of_an_input();
    // An input's outputs are adjacent. The first is near a guess, and counting finds both ends.
    const Expr margin = 1 + floor_div(2 * outputs_, kPositionPrecision);
    const Tensor firsts =
        site_.computed(DType::I32, {inputs_}, [&](Body& body, const Position& at) {
          const Value guess = guess_first_output(body.index(at[0], type_));
          return skip_outputs(
              maximum(guess - body.index(margin, DType::I32), 0), 2 * margin + 1, [&](Expr output) {
                const Value last = band.ends ? body.load(*band.ends, {output}) - 1
                                             : band.column(body, output, band.taps - 1, inputs_);
                return last < body.index(at[0], DType::I32);
              });
        });
    const Tensor ends = site_.computed(DType::I32, {inputs_}, [&](Body& body, const Position& at) {
      return skip_outputs(body.load(firsts, at), taps, [&](Expr output) {
        return band.column(body, output, 0, inputs_) <= body.index(at[0], DType::I32);
      });
    });
    Band transpose{taps, firsts, ends};
    if (!band.weights) return transpose;
    transpose.weights = site_.computed(type_, {taps, inputs_}, [&](Body& body, const Position& at) {
      const Expr output = body.computed(transpose.column(body, at[1], at[0], outputs_), outputs_);
      return band.sum(body, output, [&](Expr tap) {
        return equal(band.column(body, output, tap, inputs_), body.index(at[1], DType::I32))
            .to(type_);
      });
    });
    return transpose;
  }

 private:
  // Eager's kernel inverts the scale, so where that rounds, its ranges are not the forward's.
  [[nodiscard]] Band nearest_backward_on_gpu() const {
    const auto first_output_of = [&](Expr later) {
      return site_.computed(DType::I32, {inputs_}, [&](Body& body, const Position& at) {
        const Value step = factor_ ? body.constant(*factor_, type_)
                                   : body.index(outputs_, type_) / body.index(inputs_, type_);
        const Value reached = fused_multiply_add(body.index(at[0] + later, type_), step,
                                                 starts_at_corner() ? 0 : -0.5);
        return minimum(apply(OpKind::Ceil, reached).to(DType::I32),
                       body.index(outputs_, DType::I32));
      });
    };
    return {most_outputs_of_an_input(), first_output_of(0), first_output_of(1)};
  }

  // Some of eager's kernels ignore the factor where the output is so many times the input.
  [[nodiscard]] bool may_pass_for(int times) const {
    if (!factor_ || *factor_ == times) return false;
    if (inputs_.constant() && outputs_.constant()) return outputs_ == inputs_ * times;
    return *factor_ > times && (*factor_ - times) * static_cast<double>(inputs_->range.low) < 1;
  }

  // Counts the input pixels that an output pixel is wide.
  [[nodiscard]] Value scale(Body& body) const {
    if (factor_) return body.constant(1 / *factor_, type_);
    if (!aligns_corners_) return body.index(inputs_, type_) / body.index(outputs_, type_);
    return select(body.is_nonnegative(outputs_ - 2),
                  body.index(inputs_ - 1, type_) / body.index(outputs_ - 1, type_), 0);
  }
  // Gives how far the filter reaches to each side, in input pixels.
  [[nodiscard]] Value radius(Body& body) const {
    const Value plain = body.constant(method_.width() / 2.0, type_);
    return method_.antialiases ? plain * maximum(scale(body), 1) : plain;
  }
  [[nodiscard]] bool starts_at_corner() const {
    return method_.filter == Filter::Nearest || (aligns_corners_ && !method_.antialiases);
  }
  [[nodiscard]] bool counts_from_edge() const {
    return method_.is_nearest() || method_.antialiases;
  }
  // Gives where an output lies among the inputs: from the first one's edge, or else its centre.
  [[nodiscard]] Value source(Value output) const {
    const Value step = scale(*output.body);
    if (starts_at_corner()) return step * output;
    return counts_from_edge() ? step * (output + 0.5)
                              : fused_multiply_add(step, output + 0.5, -0.5);
  }

  [[nodiscard]] Value first_tap(Value output) const {
    if (method_.antialiases)
      return maximum((source(output) - radius(*output.body) + 0.5).to(DType::I32), 0);
    const int taps_before = (method_.width() - 1) / 2;
    return apply(OpKind::Floor, source(output)).to(DType::I32) - taps_before;
  }
  [[nodiscard]] Value end_of_taps(Value output) const {
    return minimum((source(output) + radius(*output.body) + 0.5).to(DType::I32),
                   output.body->index(inputs_, DType::I32));
  }

  [[nodiscard]] Value weight(Value output, Value tap) const {
    const Value at = source(output);
    if (method_.antialiases) {
      const Value x = abs((first_tap(output).to(type_) + tap - at + 0.5) *
                          (1 / maximum(scale(*output.body), 1)));
      if (method_.filter == Filter::Linear) return maximum(1 - x, 0);
      return select(x < 1, near_cubic(x, kKeysAWithAntialiasing),
                    select(x < 2, far_cubic(x, kKeysAWithAntialiasing), 0));
    }
    const Value fraction = at - apply(OpKind::Floor, at);
    if (method_.filter == Filter::Linear) {
      const Value share = select(at < 0, 0, fraction);
      return select(tap < 1, 1 - share, share);
    }
    const Value x = select(tap < 2, fraction, 1 - fraction);
    return select((tap > 0) & (tap < 3), near_cubic(x, kKeysA), far_cubic(x + 1, kKeysA));
  }

  // Bounds the `points` under the filter, where it is as wide as `others` of the other side.
  [[nodiscard]] Expr most_points(Expr points, Expr others, bool are_inputs) const {
    Expr numerator = aligns_corners_ ? points - 1 : points;
    Expr denominator = max(aligns_corners_ ? others - 1 : others, 1);
    if (factor_) {
      const double ratio = are_inputs ? 1 / *factor_ : *factor_;
      numerator = static_cast<int64_t>(std::ceil(ratio * kFixedPoint));
      denominator = kFixedPoint;
    }
    const Expr length = method_.width() * numerator;
    const int64_t ratio = exact_div(numerator, denominator).value_or(0).constant().value_or(0);
    // Nothing rounds under such a scale, until the positions themselves do.
    if (std::has_single_bit(static_cast<uint64_t>(ratio)))
      return method_.width() * ratio + floor_div(points, kPositionPrecision);
    return floor_div(length * kPositionPrecision + points * denominator,
                     denominator * kPositionPrecision) +
           1;
  }

  [[nodiscard]] Expr most_outputs_of_an_input() const {
    Expr most = most_points(outputs_, inputs_, false);
    if (method_.antialiases)
      most = max(most, method_.width() + 1 + floor_div(outputs_, kPositionPrecision));
    // Outputs that the factor does not account for all repeat the last input.
    if (factor_) {
      const auto rounded_down = static_cast<int64_t>(*factor_ * kFixedPoint);
      most += max(outputs_ - floor_div(inputs_ * rounded_down, kFixedPoint), 0);
    }
    return min(most, outputs_);
  }

  // Solves source(output) + radius = input.
  [[nodiscard]] Value guess_first_output(Value input) const {
    Body& body = *input.body;
    const Value reached =
        input - radius(body) + (starts_at_corner() && !counts_from_edge() ? 0 : 0.5);
    const Value output = reached / scale(body) - (starts_at_corner() ? 0 : 0.5);
    return select((output > 0) & (scale(body) > 0), minimum(output, body.index(outputs_, type_)), 0)
        .to(DType::I32);
  }

  // Gives the first output from `start` on that does not go before, looking at `most` of them.
  [[nodiscard]] Value skip_outputs(Value start, Expr most,
                                   const std::function<Value(Expr)>& goes_before) const {
    Body& body = *start.body;
    return start + Window(body, {most}).fold(Combine::Sum, [&](const Position& step) {
      const Value output = start + body.index(step[0], DType::I32);
      const Value exists = output < body.index(outputs_, DType::I32);
      return (exists & goes_before(body.computed(output, outputs_))).to(DType::I32);
    });
  }

  const Site& site_;
  Method method_;
  Expr inputs_;
  Expr outputs_;
  bool aligns_corners_;
  std::optional<double> factor_;
  DType type_;
};

Site::Element repeated(const Tensor& from, int dim, int64_t times, bool is_backward) {
  return [=](Body& body, const Position& at) {
    if (!is_backward) return body.load(from, with(at, dim, floor_div(at[dim], times)));
    return Window(body, {times}).fold(Combine::Sum, [&](const Position& step) {
      return body.read(from, with(at, dim, at[dim] * times + step[0]));
    });
  };
}

Site::Element banded_product(const Tensor& from, int dim, const Band& band) {
  return [=](Body& body, const Position& at) {
    const auto source = [&](Expr tap) {
      const Value column = band.column(body, at[dim], tap, from.sizes[dim]);
      return with(at, dim, body.computed(column, from.sizes[dim]));
    };
    if (!band.weights && !band.ends) return body.load(from, source(0));
    return band.sum(body, at[dim], [&](Expr tap) { return body.read(from, source(tap)); });
  };
}

// The arguments are the tensor, the output's sizes, for a backward the input's too, align_corners
// unless it takes the nearest, and a factor for each dimension.
void resize(const Site& site, Method method, bool is_backward) {
  const Tensor source = site.tensor(0);
  const std::vector<Expr>& sizes = site.result().layout.sizes;
  const bool only_copies = method.is_nearest() && !is_backward;
  decline_unless(only_copies || is_float(source.dtype), "it interpolates integers");
  const int after_sizes = is_backward ? 3 : 2;
  const bool aligns_corners = !method.is_nearest() && site.flag(after_sizes);
  const auto along = [&](int dim) {
    const int arg = after_sizes + (method.is_nearest() ? 0 : 1) + dim - 2;
    return Resizing(site, method, is_backward ? sizes[dim] : source.sizes[dim],
                    is_backward ? source.sizes[dim] : sizes[dim], aligns_corners,
                    site.has(arg) ? std::optional(site.real(arg)) : std::nullopt);
  };
  std::vector<int> dims = last_dims(source, source.rank() - 2);
  std::erase_if(dims, [&](int dim) { return along(dim).is_identity(); });
  const DType type = only_copies ? source.dtype : math_type(source.dtype);
  give_copy(site, separably(site, source, dims, type, [&](const Tensor& from, int dim) {
              const Resizing resizing = along(dim);
              if (const auto times = resizing.repeats())
                return repeated(from, dim, *times, is_backward);
              decline_unless(!only_copies || type != DType::F64 || !site.on_cpu(),
                             "eager's kernels round its positions in different types");
              return banded_product(from, dim,
                                    is_backward ? resizing.backward() : resizing.forward());
            }));
}

}  // namespace

void add_interpolation_rules(Rules& rules) {
  const auto add = [&](std::string_view name, Method method) {
    rules.add(cat(name, ".default"), [=](const Site& site) { resize(site, method, false); });
    rules.add(cat(name, "_backward.default"),
              [=](const Site& site) { resize(site, method, true); });
  };
  for (const int dims : {1, 2, 3}) {
    add(cat("upsample_nearest", dims, "d"), {Filter::Nearest});
    add(cat("_upsample_nearest_exact", dims, "d"), {Filter::NearestExact});
  }
  for (const char* name : {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"})
    add(name, {Filter::Linear});
  add("upsample_bicubic2d", {Filter::Cubic});
  add("_upsample_bilinear2d_aa", {Filter::Linear, true});
  add("_upsample_bicubic2d_aa", {Filter::Cubic, true});
}

}  // namespace fw
