// Sampling an image at the points of a grid.

#include <numeric>
#include "lower/helpers/cubic.h"
#include "lower/helpers/scatter.h"
#include "lower/helpers/separable.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kMostUnrolledTaps = 16;
constexpr int64_t kFewestChannelsInVectors = 8;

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

Coordinate cubic(Value x, bool is_near) {
  constexpr double kA = kKeysA;
  if (is_near) return {near_cubic(x, kA), (3 * (kA + 2) * x - 2 * (kA + 3)) * x};
  return {far_cubic(x, kA), (3 * kA * x - 10 * kA) * x + 8 * kA};
}

// With the channels innermost, a vector takes one pixel, and needs no gather or scatter.
Layout sampling_layout(const Layout& given) {
  if (given.sizes[1]->hint < kFewestChannelsInVectors)
    return Layout::dense(given.sizes, given.order());
  std::vector<int> order(given.rank(), 1);
  std::iota(order.begin(), order.end() - 1, 1);
  order[0] = 0;
  return Layout::dense(given.sizes, order);
}

// Fusion removes the copy where it does not pay.
Tensor for_sampling(const Site& site, const Tensor& tensor) {
  const Layout wanted = sampling_layout(tensor);
  if (tensor.sizes[1]->hint < kFewestChannelsInVectors || tensor.addresses_like(wanted))
    return tensor;
  return site.lowering().copy(tensor, tensor.dtype, wanted);
}

class Sampler {
 public:
  // The grid, the interpolation, the padding and align_corners follow the image.
  Sampler(const Site& site, int image)
      : image(for_sampling(site, site.tensor(image))),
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
  const Tensor samples = site.lowering().allocate(site.result().dtype, site.device(),
                                                  sampling_layout(site.layout_for(0)));
  site.fill(samples, [&](Body& body, const Position& at) { return sampler.sample(body, at); });
  give_copy(site, samples);
}

void image_gradient(const Site& site, const Sampler& sampler, const Tensor& gradient) {
  std::vector<Expr> sizes = gradient.sizes;
  extend(sizes, sampler.window());
  const Tensor zeros = site.lowering().allocate(math_type(gradient.dtype), site.device(),
                                                sampling_layout(site.layout_for(0)));
  site.fill(zeros, [&](Body& body, const Position&) { return body.constant(0, zeros.dtype); });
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
  const Tensor gradient = for_sampling(site, site.tensor(0));
  // No tiling covers loops over taps inside the sum over channels.
  decline_unless(!site.wants(1) || product(sampler.window())->hint <= kMostUnrolledTaps,
                 "a sample has too many taps");
  if (site.wants(0)) image_gradient(site, sampler, gradient);
  if (!site.wants(1)) return;
  const int dims = sampler.dims();
  const Tensor result = site.output(1);
  // All coordinates of a point share its pixels.
  site.loop({result.sizes.begin(), result.sizes.end() - 1}, [&](Body& body, const Position& point) {
    const Window channels(body, {gradient.sizes[1]}, 1);
    for (int coordinate = 0; coordinate < dims; ++coordinate) {
      const auto slope = [&](const Position& channel) {
        Position at = point;
        at.insert(at.begin() + 1, channel[0]);
        return sampler.sample(body, at, dims - 1 - coordinate) * body.read(gradient, at);
      };
      Position in_grid = point;
      in_grid.emplace_back(coordinate);
      body.store(result, in_grid,
                 sampler.is_stepwise() ? body.constant(0, result.dtype)
                                       : channels.fold(Combine::Sum, slope));
    }
  });
}

// Gives theta times (x, y, 1) or (x, y, z, 1), for points that span [-1, 1].
void affine_grid(const Site& site) {
  const Tensor theta = site.tensor(0);
  const std::vector<Expr>& sizes = site.result().layout.sizes;
  const int dims = count(sizes) - 2;
  const DType type = math_type(theta.dtype);
  site.compute([&](Body& body, const Position& at) {
    Value total = body.read(theta, {at[0], at.back(), dims});
    for (int dim = 1; dim <= dims; ++dim) {
      const Expr span = site.flag(2) ? max(sizes[dim] - 1, 1) : sizes[dim];
      const Value base = body.index(2 * at[dim] - (sizes[dim] - 1), type) / body.index(span, type);
      total =
          total + base.rounded_to(theta.dtype) * body.read(theta, {at[0], at.back(), dims - dim});
    }
    return total;
  });
}

}  // namespace

void add_grid_sampling_rules(Rules& rules) {
  rules.add("affine_grid_generator", affine_grid);
  rules.add("grid_sampler_2d grid_sampler_3d", grid_sample);
  rules.add("grid_sampler_2d_backward grid_sampler_3d_backward", grid_sample_backward);
}

}  // namespace fw
