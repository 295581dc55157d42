// Sampling an image at the points of a grid. PyTorch traces upsampling as indexing, so that needs
// no rule.

#include "lower/helpers/scatter.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kMostUnrolledTaps = 16;

enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

// A coordinate in pixels, and its derivative by the grid's value.
struct Coordinate {
  Value value;
  Value slope;
};

// One pixel that a sample is made of, along one dimension.
struct Tap {
  Value position;
  Value weight;
  Value slope;  // The weight's derivative by the grid's value.
};

// Keys' cubic convolution kernel with A = -0.75, at a distance in [0, 1] or in [1, 2].
Coordinate cubic(Value x, bool is_near) {
  constexpr double kA = -0.75;
  if (is_near)
    return {((kA + 2) * x - (kA + 3)) * x * x + 1, (3 * (kA + 2) * x - 2 * (kA + 3)) * x};
  return {((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA, (3 * kA * x - 10 * kA) * x + 8 * kA};
}

class Sampler {
 public:
  // The grid, the interpolation, the padding and align_corners follow the image.
  Sampler(const Site& site, int image)
      : image(site.tensor(image)),
        grid(site.tensor(image + 1)),
        interpolation_(static_cast<Interpolation>(site.integer(image + 2))),
        padding_(static_cast<Padding>(site.integer(image + 3))),
        aligns_corners_(site.flag(image + 4)) {}

  [[nodiscard]] int dims() const { return image.rank() - 2; }
  [[nodiscard]] bool is_stepwise() const { return interpolation_ == Interpolation::Nearest; }
  // Counts the taps along each dimension.
  [[nodiscard]] std::vector<Expr> window() const {
    const int taps = interpolation_ == Interpolation::Nearest  ? 1
                     : interpolation_ == Interpolation::Linear ? 2
                                                               : 4;
    return std::vector<Expr>(dims(), taps);
  }

  // Gives a pixel, whether it exists, and its weight or that weight's slope along the dimension
  // `moved`. `at` is a position of the output, and `step` one of window().
  Write pixel(Body& body, const Position& at, const Position& step, int moved = kNone) const {
    Position in_grid = at;
    in_grid.erase(in_grid.begin() + 1);
    in_grid.emplace_back(0);
    Write found{{at[0], at[1]}, {}};
    for (int dim = 0; dim < dims(); ++dim) {
      in_grid.back() = dims() - 1 - dim;  // A grid lists x first.
      const Value value = body.read(grid, in_grid);
      const Value size = body.index(image.sizes[2 + dim], value.dtype());
      const Tap one = tap(body, value, size, step[dim]);
      const Value inside = (one.position >= 0) & (one.position < size);
      found.at.push_back(body.computed(select(inside, one.position, 0), image.sizes[2 + dim]));
      const Value factor = dim == moved ? one.slope : one.weight;
      found.value = found.value ? found.value * factor : factor;
      found.mask = found.mask & inside;
    }
    return found;
  }

  Value sample(Body& body, const Position& at, int moved = kNone) const {
    return Window(body, window(), kMostUnrolledTaps).fold(Combine::Sum, [&](const Position& step) {
      const Write one = pixel(body, at, step, moved);
      return select(one.mask, body.read(image, one.at) * one.value, 0);
    });
  }

  Tensor image;
  Tensor grid;

 private:
  [[nodiscard]] Coordinate reflected(Coordinate x, Value size) const {
    const double low = aligns_corners_ ? 0 : -0.5;
    const Value span = aligns_corners_ ? size - 1 : size;
    const Value distance = abs(x.value - low);
    const Value rest = apply(OpKind::Rem, distance, span);
    const Value is_flipped = equal(apply(OpKind::Rem, apply(OpKind::Floor, distance / span), 2), 1);
    return {select(equal(span, 0), 0, select(is_flipped, span - rest, rest) + low),
            select(equal(is_flipped, x.value < low), x.slope, -x.slope)};
  }

  [[nodiscard]] Coordinate padded(Coordinate x, Value size) const {
    if (padding_ == Padding::Zeros) return x;
    if (padding_ == Padding::Reflection) x = reflected(x, size);
    return {select(x.value > 0, minimum(x.value, size - 1), 0),
            select((x.value > 0) & (x.value < size - 1), x.slope, 0)};
  }

  Tap tap(Body& body, Value value, Value size, Expr step) const {
    Coordinate x = aligns_corners_ ? Coordinate{(value + 1) / 2 * (size - 1), (size - 1) / 2}
                                   : Coordinate{((value + 1) * size - 1) / 2, size / 2};
    if (interpolation_ != Interpolation::Cubic) x = padded(x, size);
    if (interpolation_ == Interpolation::Nearest)
      return {apply(OpKind::Round, x.value), value.like(1), value.like(0)};
    const Value below = apply(OpKind::Floor, x.value);
    const Value fraction = x.value - below;
    const Value offset = body.index(step, value.dtype());
    if (interpolation_ == Interpolation::Linear) {
      const Value is_above = body.is_nonnegative(step - 1);
      return {below + offset, select(is_above, fraction, 1 - fraction),
              select(is_above, x.slope, -x.slope)};
    }
    const Value is_above = body.is_nonnegative(step - 2);
    const Value is_near = body.is_in_range(step - 1, 2);
    const Value distance = abs(fraction - (offset - 1));
    const Coordinate near = cubic(distance, true);
    const Coordinate far = cubic(distance, false);
    return {padded({below + offset - 1, x.slope}, size).value,
            select(is_near, near.value, far.value),
            select(is_near, near.slope, far.slope) * select(is_above, -x.slope, x.slope)};
  }

  Interpolation interpolation_;
  Padding padding_;
  bool aligns_corners_;
};

void grid_sample(const Site& site) {
  const Sampler sampler(site, 0);
  site.compute([&](Body& body, const Position& at) { return sampler.sample(body, at); });
}

void image_gradient(const Site& site, const Sampler& sampler, const Tensor& gradient) {
  std::vector<Expr> sizes = gradient.sizes;
  extend(sizes, sampler.window());
  const Tensor zeros = site.filled(math_type(gradient.dtype), sampler.image.sizes, 0);
  give_converted(
      site, 0, scattered(site, zeros, {Combine::Sum}, sizes, [&](Body& body, const Position& both) {
        const Position at(both.begin(), both.begin() + gradient.rank());
        Write one = sampler.pixel(body, at, {both.begin() + gradient.rank(), both.end()});
        one.value = one.value * body.read(gradient, at);
        return one;
      }));
}

void grid_sample_backward(const Site& site) {
  const Sampler sampler(site, 1);
  const Tensor gradient = site.tensor(0);
  // No tiling covers loops over taps inside the sum over channels.
  decline_unless(!site.wants(1) || product(sampler.window())->hint <= kMostUnrolledTaps,
                 "a sample has too many taps");
  if (site.wants(0)) image_gradient(site, sampler, gradient);
  if (!site.wants(1)) return;
  const int dims = sampler.dims();
  site.fill(site.output(1), [&](Body& body, const Position& in_grid) {
    if (sampler.is_stepwise()) return body.constant(0, sampler.grid.dtype);
    return Window(body, {gradient.sizes[1]}, 1).fold(Combine::Sum, [&](const Position& channel) {
      Position at(in_grid.begin(), in_grid.end() - 1);
      at.insert(at.begin() + 1, channel[0]);
      Value slope = sampler.sample(body, at, dims - 1);
      for (int coordinate = 1; coordinate < dims; ++coordinate) {
        slope = select(body.is_nonnegative(in_grid.back() - coordinate),
                       sampler.sample(body, at, dims - 1 - coordinate), slope);
      }
      return slope * body.read(gradient, at);
    });
  });
}

}  // namespace

void add_resampling_rules(Rules& rules) {
  rules.add("grid_sampler_2d grid_sampler_3d", grid_sample);
  rules.add("grid_sampler_2d_backward grid_sampler_3d_backward", grid_sample_backward);
}

}  // namespace fw
