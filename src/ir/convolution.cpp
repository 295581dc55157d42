#include "ir/convolution.h"

#include "ir/builder.h"
#include "ir/canonical.h"
#include "support/containers.h"

namespace fw {
namespace {

using Part = Convolution::Part;
using Position = std::vector<Expr>;

constexpr int kPlaceOfMask = 10;
// The gradient of a depthwise weight has an accumulator for each of so many taps.
constexpr int64_t kMostAccumulators = 9;

// A list of one number stands for that number in each dimension.
std::vector<int64_t> numbers_in(const Argument& list, int dims) {
  std::vector<int64_t> numbers;
  for (const Argument& item : list.items) {
    if (const auto number = item.known_number()) numbers.push_back(static_cast<int64_t>(*number));
  }
  if (numbers.size() != list.items.size()) return {};
  return numbers.size() == 1 ? std::vector(dims, numbers[0]) : numbers;
}

bool has_loop_form(const Convolution& c) {
  const int dims = c.weight.rank() - 2;
  if (dims < 1 || c.image.rank() != dims + 2 || c.features.rank() != dims + 2 || c.groups < 1 ||
      count(c.strides) != dims || count(c.paddings) != dims || count(c.dilations) != dims ||
      c.weight.numel().constant().value_or(0) == 0 || !is_multiple(c.weight.sizes[0], c.groups) ||
      c.image.sizes[0] != c.features.sizes[0] || c.features.sizes[1] != c.weight.sizes[0] ||
      c.image.sizes[1] != c.weight.sizes[1] * c.groups || c.image.numel() == 0 ||
      c.features.numel() == 0)
    return false;
  for (int dim = 0; dim < dims; ++dim) {
    if (c.computed == Part::Image && c.strides[dim] > 1 && c.dilations[dim] > 1) return false;
  }
  return true;
}

// Writes the terms of a convolution. A kept position is the group, the result's first two
// dimensions within that, and its others. A summed one is a channel or an image, and a tap or a
// point.
class Terms {
 public:
  Terms(const Convolution& convolution, const std::vector<Buffer>& buffers,
        std::vector<Expr> extents)
      : builder(buffers[convolution.result().buffer].device, std::move(extents)),
        c_(convolution),
        buffers_(buffers) {}

  static std::vector<Expr> kept_sizes(const Convolution& c) {
    std::vector<Expr> sizes = c.result().sizes;
    Expr& grouped = sizes[c.computed == Part::Weight ? 0 : 1];
    grouped = floor_div(grouped, c.groups);
    sizes.insert(sizes.begin(), c.groups);
    return sizes;
  }

  [[nodiscard]] std::vector<Expr> summed_sizes() const {
    const bool is_weight = c_.computed == Part::Weight;
    std::vector<Expr> sizes = is_weight ? c_.features.sizes : c_.weight.sizes;
    sizes.erase(sizes.begin() + (c_.computed == Part::Features ? 0 : 1));
    if (c_.computed != Part::Image) return sizes;
    // A point of the image meets only every so many taps.
    sizes[0] = floor_div(sizes[0], c_.groups);
    for (int dim = 1; dim < count(sizes); ++dim)
      sizes[dim] = ceil_div(sizes[dim], c_.strides[dim - 1]);
    return sizes;
  }

  std::pair<ValueId, ValueId> factors(const Position& kept, const Position& summed) {
    const Expr group = kept[0];
    const Expr number = c_.computed == Part::Weight ? summed[0] : kept[1];
    const Expr feature =
        c_.computed == Part::Image ? summed[0] : kept[c_.computed == Part::Weight ? 1 : 2];
    const Expr channel = c_.computed == Part::Features ? summed[0] : kept[2];
    Position image = {number, group * c_.weight.sizes[1] + channel};
    Position features = {number, group * floor_div(c_.weight.sizes[0], c_.groups) + feature};
    Position weight = {features[1], channel};
    for (int dim = 0; dim < count(c_.strides); ++dim) {
      Expr tap = c_.computed == Part::Weight ? kept[dim + 3] : summed[dim + 1];
      Expr point = c_.computed == Part::Weight ? summed[dim + 1] : kept[dim + 3];
      if (c_.computed == Part::Image) {
        const Expr padded = kept[dim + 3] + c_.paddings[dim];
        point = floor_div(padded, c_.strides[dim]) - tap * c_.dilations[dim];
        tap = mod(padded, c_.strides[dim]) + tap * c_.strides[dim];
      }
      image.push_back(point * c_.strides[dim] - c_.paddings[dim] + tap * c_.dilations[dim]);
      features.push_back(point);
      weight.push_back(tap);
    }
    if (c_.computed == Part::Features) return {padded(c_.image, image), padded(c_.weight, weight)};
    if (c_.computed == Part::Weight)
      return {padded(c_.features, features), padded(c_.image, image)};
    // A gradient that is infinite must not meet a tap that does not exist.
    const ValueId has_tap = is_inside(c_.weight, weight);
    return {padded(c_.features, features, has_tap), padded(c_.weight, weight)};
  }

  ValueId widened(ValueId value) { return builder.cast(value, math_type(builder.op(value).dtype)); }

  // Gives the bias, or zero.
  ValueId start(const Position& kept) {
    const DType type = buffers_[c_.result().buffer].dtype;
    return widened(c_.bias ? padded(*c_.bias, {in_result(kept)[1]}) : builder.constant({}, type));
  }

  void store(const Position& kept, ValueId value) {
    const View& result = c_.result();
    const DType type = buffers_[result.buffer].dtype;
    AxisSet axes = 0;
    for (const Expr coordinate : kept) axes |= coordinate->axes;
    builder.add({.kind = OpKind::Store,
                 .dtype = type,
                 .args = {builder.cast(value, type), kNone, kNone},
                 .buffer = result.buffer,
                 .index = result.address(in_result(kept)),
                 .axes = axes});
  }

  LoopBuilder builder;

 private:
  [[nodiscard]] Position in_result(const Position& kept) const {
    Position at(kept.begin() + 1, kept.end());
    const int dim = c_.computed == Part::Weight ? 0 : 1;
    at[dim] += kept[0] * floor_div(c_.result().sizes[dim], c_.groups);
    return at;
  }

  // Without padding, every window lies within the image.
  ValueId is_inside(const View& view, const Position& at) {
    ValueId mask = builder.constant(Scalar::of_integer(1), DType::Bool);
    for (int dim = 2; dim < view.rank(); ++dim) {
      const bool is_covered = &view == &c_.image && c_.paddings[dim - 2] == 0;
      for (const Expr room : {at[dim], view.sizes[dim] - 1 - at[dim]}) {
        if (!is_covered)
          mask = builder.both(mask, builder.add({.kind = OpKind::Test, .index = room}));
      }
    }
    return mask;
  }

  // Gives the element at that position, or zero if there is none.
  ValueId padded(const View& view, Position at, ValueId wanted = kNone) {
    const ValueId mask = builder.both(is_inside(view, at), wanted);
    for (int dim = 2; dim < view.rank(); ++dim) at[dim] = Expr::within(at[dim], view.sizes[dim]);
    const DType type = buffers_[view.buffer].dtype;
    const ValueId loaded = builder.add({.kind = OpKind::Load,
                                        .dtype = type,
                                        .mask = mask,
                                        .buffer = view.buffer,
                                        .index = view.address(at)});
    return builder.apply(OpKind::Select, mask, loaded, builder.constant({}, type));
  }

  const Convolution& c_;
  const std::vector<Buffer>& buffers_;
};

// A window of several lines has no registers for more than a few.
int64_t neighbours_along(Expr size, bool is_one_line) {
  for (const int64_t neighbours : {14, 8, 7, 4, 5}) {
    if (is_multiple(size, neighbours) && (is_one_line || neighbours <= 5)) return neighbours;
  }
  return std::clamp<int64_t>(size.constant().value_or(1), 1, is_one_line ? 7 : 4);
}

// Taps that are unrolled share their loads of the features.
Loop gradient_of_stencil(const Convolution& c, const std::vector<Buffer>& buffers) {
  std::vector<Expr> rolled = Terms::kept_sizes(c);
  std::vector<Expr> unrolled;
  while (rolled.size() > 3 && (product(unrolled) * rolled.back())->number <= kMostAccumulators) {
    unrolled.insert(unrolled.begin(), rolled.back());
    rolled.pop_back();
  }
  Terms terms(c, buffers, rolled);
  LoopBuilder& builder = terms.builder;
  const Position outer = builder.loop().axes();
  std::vector<Expr> sizes = terms.summed_sizes();
  // Vectors lie along the innermost dimension, and neighbours along the next share their loads.
  const int dim = count(sizes) - (c.image.strides[1] == 1 ? 1 : 2);
  const bool shares =
      builder.loop().device != kCpu && dim > 0 && count(unrolled) >= count(sizes) - dim;
  const int64_t neighbours = shares ? neighbours_along(sizes[dim], unrolled.size() == 1) : 1;
  // The last neighbours move back to fit, and so many of them come a second time.
  const Expr size = shares ? sizes[dim] : 1;
  const int64_t repeats = mod(-size, neighbours).constant().value_or(0);
  if (shares) sizes[dim] = ceil_div(size, neighbours);
  const auto [first, axes] = terms.builder.add_axes(sizes);
  for (const Position& taps : points_within(unrolled)) {
    Position kept = outer;
    extend(kept, taps);
    ValueId term = kNone;
    for (int64_t place = 0; place < neighbours; ++place) {
      Position summed = first;
      if (shares) summed[dim] = first[dim] * neighbours + place;
      if (repeats > 0) summed[dim] = min(first[dim] * neighbours, size - neighbours) + place;
      if (repeats > 0 && place == repeats) {
        const ValueId is_new =
            builder.add({.kind = OpKind::Test, .index = sizes[dim] - 2 - first[dim]});
        term = builder.apply(OpKind::Select, is_new, term,
                             builder.constant({}, builder.op(term).dtype));
      }
      const auto [left, right] = terms.factors(kept, summed);
      const ValueId widened = terms.widened(left);
      term = term == kNone ? builder.apply(OpKind::Mul, widened, terms.widened(right))
                           : builder.apply(OpKind::Fma, widened, terms.widened(right), term);
    }
    terms.store(kept, builder.add({.kind = OpKind::Reduce,
                                   .dtype = builder.op(term).dtype,
                                   .combine = Combine::Sum,
                                   .args = {term, kNone, kNone},
                                   .axes = axes}));
  }
  return canonical(std::move(builder).finish());
}

}  // namespace

std::vector<Convolution> Convolution::of(const Call* call) {
  const auto* kind = call != nullptr ? as<ConvolutionCall>(call->kind) : nullptr;
  if (kind == nullptr || count(call->arguments) != (kind->is_backward ? kPlaceOfMask + 1 : 9))
    return {};
  const auto arguments = std::span(call->arguments).subspan(kind->is_backward ? 1 : 0);
  const int dims = std::max(0, arguments[1].view.rank() - 2);
  std::vector<Convolution> found;
  for (int place = 0; place < count(call->results); ++place) {
    if (!call->results[place].is(Argument::Kind::Tensor)) continue;
    Convolution own{.place = place,
                    .image = arguments[0].view,
                    .weight = arguments[1].view,
                    .features = kind->is_backward ? call->arguments[0].view : call->results[0].view,
                    .strides = numbers_in(arguments[3], dims),
                    .paddings = numbers_in(arguments[4], dims),
                    .dilations = numbers_in(arguments[5], dims),
                    .groups = static_cast<int64_t>(arguments[8].known_number().value_or(0))};
    if (kind->is_backward) (place == 0 ? own.image : own.weight) = call->results[place].view;
    if (!kind->is_backward && arguments[2].is(Argument::Kind::Tensor)) own.bias = arguments[2].view;
    // A transposed convolution is the gradient of the image.
    if (kind->is_transposed) std::swap(own.image, own.features);
    own.computed = place == 1                                 ? Part::Weight
                   : kind->is_backward != kind->is_transposed ? Part::Image
                                                              : Part::Features;
    if (place > 1 || !has_loop_form(own)) return {};
    found.push_back(std::move(own));
  }
  return found;
}

Loop Convolution::as_matmul(const std::vector<Buffer>& buffers) const {
  Terms terms(*this, buffers, Terms::kept_sizes(*this));
  const Position kept = terms.builder.loop().axes();
  const auto [summed, axes] = terms.builder.add_axes(terms.summed_sizes());
  const auto [left, right] = terms.factors(kept, summed);
  terms.store(kept, terms.builder.add({.kind = OpKind::Dot,
                                       .dtype = DType::F32,
                                       .combine = Combine::Sum,
                                       .args = {left, right, kNone},
                                       .axes = axes}));
  return canonical(std::move(terms.builder).finish());
}

Loop Convolution::as_stencil(const std::vector<Buffer>& buffers) const {
  if (computed == Part::Weight) return gradient_of_stencil(*this, buffers);
  Terms terms(*this, buffers, Terms::kept_sizes(*this));
  const Position kept = terms.builder.loop().axes();
  ValueId total = terms.start(kept);
  for (const Position& summed : points_within(terms.summed_sizes())) {
    const auto [left, right] = terms.factors(kept, summed);
    const ValueId widened = terms.widened(left);
    total = terms.builder.apply(OpKind::Fma, widened, terms.widened(right), total);
  }
  terms.store(kept, total);
  return canonical(std::move(terms.builder).finish());
}

Call with_result(Call backward, int place, const Argument& result) {
  backward.results[place] = result;
  backward.arguments[kPlaceOfMask].items[place].number = result.is(Argument::Kind::Tensor) ? 1 : 0;
  return backward;
}

}  // namespace fw
