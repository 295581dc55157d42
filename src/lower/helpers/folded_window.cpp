// Tensor cores need eight channels, and cuDNN pads each tap to that. Folding the taps of some
// dimensions into the channels, an im2col along them, leaves it whole vectors or a plain matmul.

#include <utility>

#include "lower/helpers/convolution.h"
#include "support/containers.h"

namespace fw {
namespace {

using Part = Convolution::Part;

constexpr int64_t kChannelsInVector = 8;
constexpr int64_t kMostChannelsFromOverlaps = 32;
// The folded image may be so many times as large as the image and the features together.
constexpr int64_t kMostGrowth = 2;

Tensor transposed(Tensor matrix) {
  std::swap(matrix.sizes[0], matrix.sizes[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

// Views a tensor with channels last as a row for each point.
Tensor as_matrix(Tensor tensor) {
  const Expr channels = std::exchange(tensor.sizes[1], 1);
  static_cast<Layout&>(tensor) = Layout::contiguous({tensor.numel(), channels});
  return tensor;
}

class Folding {
 public:
  Folding(const Site& site, const Convolution& part)
      : site_(site), c_(part), type_(site.tensor(0).dtype), dims_(count(part.strides)) {
    const bool overlaps = std::ranges::any_of(
        axes_in(first_axes(dims_)), [&](int dim) { return taps(dim)->number > c_.strides[dim]; });
    if (overlaps && (c_.taps() * channels())->number > kMostChannelsFromOverlaps)
      first_ = dims_ - 1;
    folded_.assign(c_.weight.sizes.begin() + 2 + first_, c_.weight.sizes.end());
    // The new channels follow the image's own order, so that a vector of them lies together.
    has_channels_inside_ = first_ > 0 || site.tensor(input()).strides[1] == 1;
    folded_.insert(has_channels_inside_ ? folded_.end() : folded_.begin(), channels());
    const Expr width = is_pointwise()
                           ? channels()
                           : ceil_div(product(folded_), kChannelsInVector) * kChannelsInVector;
    image_sizes_ = c_.features.sizes;
    weight_sizes_ = c_.weight.sizes;
    image_sizes_[1] = weight_sizes_[1] = width;
    for (int dim = 0; dim < dims_; ++dim) {
      if (dim < first_) image_sizes_[dim + 2] = c_.image.sizes[dim + 2] + 2 * c_.paddings[dim];
      if (dim >= first_) weight_sizes_[dim + 2] = 1;
    }
  }

  [[nodiscard]] bool pays() const {
    if (is_pointwise()) return is_half(type_);
    // cuDNN's gradient of a window that is one column is slower than that of the whole.
    if (first_ > 0 && c_.computed == Part::Weight) return false;
    return channels()->number < kChannelsInVector && (is_half(type_) || type_ == DType::F32) &&
           std::ranges::count(c_.dilations, 1) == dims_ &&
           product(image_sizes_)->hint <=
               kMostGrowth * (c_.image.numel() + c_.features.numel())->hint;
  }

  Tensor lower(const Call& traced) {
    if (c_.computed == Part::Features)
      return multiply(traced, c_.features.sizes, folded_image(), folded_weight());
    const Tensor gradient = in_channels_last(site_, c_.features);
    if (c_.computed == Part::Weight)
      return unfolded_weight(multiply(traced, weight_sizes_, gradient, folded_image()));
    return unfolded_image(multiply(traced, image_sizes_, gradient, folded_weight()));
  }

 private:
  [[nodiscard]] int input() const { return c_.computed == Part::Features ? 0 : 1; }
  [[nodiscard]] Expr channels() const { return c_.weight.sizes[1]; }
  [[nodiscard]] Expr taps(int dim) const { return c_.weight.sizes[dim + 2]; }
  [[nodiscard]] bool is_pointwise() const {
    return c_.taps() == 1 && std::ranges::count(c_.strides, 1) == dims_ &&
           std::ranges::count(c_.paddings, 0) == dims_;
  }
  [[nodiscard]] Tensor tensor_of(const View& view) const { return {view, type_, site_.device()}; }
  [[nodiscard]] Tensor allocate(Layout layout) const {
    return site_.lowering().allocate(type_, site_.device(), std::move(layout));
  }

  // Gives the element at `at`, or zero if that lies outside or is not `wanted`.
  static Value padded(Body& body, const Tensor& tensor, Position at, Value wanted) {
    for (int dim = 2; dim < tensor.rank(); ++dim) {
      wanted = wanted & body.is_in_range(at[dim], tensor.sizes[dim]);
      at[dim] = Expr::within(at[dim], tensor.sizes[dim]);
    }
    return select(wanted, body.load(tensor, at, wanted), 0);
  }

  // `locate` gives the position in `source` along a dimension, from the folded one's and a tap.
  template <class Locate>
  Tensor folded(const View& source, const std::vector<Expr>& sizes, const Locate& locate) const {
    if (is_pointwise()) return in_channels_last(site_, source);
    Tensor result = allocate(channels_last(sizes));
    // With all of a point's few vectors in one thread, each lane's tap is a constant.
    const int64_t vectors =
        sizes[1]->number <= kMostChannelsFromOverlaps ? sizes[1]->number / kChannelsInVector : 1;
    const Expr part = floor_div(sizes[1], vectors);
    site_.loop(with(sizes, 1, part), [&](Body& body, Position at) {
      const Expr filled = product(folded_);
      for (int64_t vector = 0; vector < vectors; ++vector, at[1] += part) {
        Position within = unflattened(Expr::within(at[1], filled), folded_);
        if (!has_channels_inside_) std::rotate(within.begin(), within.begin() + 1, within.end());
        Position from = {at[0], within.back()};
        for (int dim = 0; dim < dims_; ++dim)
          from.push_back(locate(dim, at[dim + 2], dim < first_ ? 0 : within[dim - first_]));
        body.store(result, at,
                   padded(body, tensor_of(source), from, body.is_in_range(at[1], filled)));
      }
    });
    return result;
  }
  [[nodiscard]] Tensor folded_image() const {
    return folded(site_.tensor(input()), image_sizes_, [&](int dim, Expr point, Expr tap) {
      return point * (dim < first_ ? 1 : c_.strides[dim]) + tap - c_.paddings[dim];
    });
  }
  [[nodiscard]] Tensor folded_weight() const {
    return folded(site_.tensor(input() + 1), weight_sizes_,
                  [](int, Expr point, Expr tap) { return point + tap; });
  }

  [[nodiscard]] Expr folded_channel(Position taps, Expr channel) const {
    taps.insert(has_channels_inside_ ? taps.end() : taps.begin(), channel);
    return View{Layout::contiguous(folded_), kNone, 0}.address(taps);
  }

  [[nodiscard]] Tensor unfolded_weight(const Tensor& folded) const {
    if (is_pointwise()) return folded;
    Tensor result = allocate(site_.layout_for(1));
    site_.fill(result, [&](Body& body, Position at) {
      at[1] = folded_channel({at.begin() + 2 + first_, at.end()}, at[1]);
      std::fill(at.begin() + 2 + first_, at.end(), 0);
      return body.load(folded, at);
    });
    return result;
  }

  // A point of the image gets a term from each window that covers it.
  [[nodiscard]] Tensor unfolded_image(const Tensor& folded) const {
    if (is_pointwise()) return folded;
    std::vector<Expr> covers;
    for (int dim = first_; dim < dims_; ++dim)
      covers.push_back(ceil_div(taps(dim), c_.strides[dim]));
    Tensor result = allocate(site_.layout_for(0));
    site_.fill(result, [&](Body& body, const Position& at) {
      const Window windows(body, covers, kMostChannelsFromOverlaps);
      return windows.fold(Combine::Sum, [&](const Position& back) {
        Position from = at;
        Position own_taps;
        Value has_tap;
        for (int dim = 0; dim < dims_; ++dim) {
          Expr& point = from[dim + 2] += c_.paddings[dim];
          if (dim < first_) continue;
          const Expr tap = mod(point, c_.strides[dim]) + back[dim - first_] * c_.strides[dim];
          point = floor_div(point, c_.strides[dim]) - back[dim - first_];
          has_tap = has_tap & body.is_in_range(tap, taps(dim));
          own_taps.push_back(Expr::within(tap, taps(dim)));
        }
        from[1] = folded_channel(own_taps, at[1]);
        return padded(body, folded, from, has_tap).to(math_type(type_));
      });
    });
    return result;
  }

  // The operands are the features' gradient and one other, or else the image and the weight.
  [[nodiscard]] Tensor multiply(const Call& traced, const std::vector<Expr>& sizes,
                                const Tensor& left, const Tensor& right) const {
    const Layout layout = channels_last(sizes);
    // In float32, a convolution follows another setting for TF32 than a matmul does.
    if (first_ > 0 || !is_half(type_)) return call_library(traced, layout, left, right);
    const auto turned_if = [&](Part part, const Tensor& operand) {
      return c_.computed == part ? transposed(as_matrix(operand)) : as_matrix(operand);
    };
    Tensor result = allocate(as_matrix(tensor_of({layout, kNone, 0})));
    site_.lowering().add_call({.name = "aten.mm.default",
                               .callee = static_cast<int>(HostFunction::Mm),
                               .kind = MatmulCall{{}, /*has_addend=*/false, /*has_loop_form=*/true},
                               .arguments = {Argument::of(turned_if(Part::Weight, left)),
                                             Argument::of(turned_if(Part::Features, right))},
                               .results = {Argument::of(result)}});
    static_cast<Layout&>(result) = layout;
    return result;
  }

  [[nodiscard]] Tensor call_library(Call call, const Layout& layout, const Tensor& left,
                                    const Tensor& right) const {
    Tensor result = allocate(channels_last(with_a_row(layout.sizes)));
    const auto in_rows = [](const Tensor& tensor) {
      return Argument::of(
          View{channels_last(with_a_row(tensor.sizes)), tensor.buffer, tensor.offset});
    };
    const int input = this->input();
    call.arguments[0] = in_rows(left);
    if (input == 0) {
      call.arguments[1] = in_rows(right);
    } else {
      // The library reads only the layout of the tensor whose gradient it computes.
      call.arguments[2 - c_.place] = in_rows(right);
      call.arguments[1 + c_.place] = in_rows(c_.place == 0 ? folded_image() : folded_weight());
    }
    call.arguments[input + 2] = {};
    const auto set_list = [&](int place, const std::vector<Expr>& numbers) {
      auto& items = call.arguments[input + place].items = {};
      for (const Expr number : numbers) items.push_back(Argument::of(number));
    };
    const std::vector<Expr> ones(std::max(2, dims_), 1);
    std::vector<Expr> strides = ones;
    std::copy_n(c_.strides.begin(), first_, strides.begin());
    set_list(3, strides);
    set_list(5, ones);
    for (const int place : {4, 7}) set_list(place, std::vector<Expr>(ones.size(), 0));
    call.results.assign(input == 0 ? 1 : 3, {});
    call.results[c_.place] = Argument::of(result);
    for (int place = 0; input > 0 && place < 3; ++place)
      call.arguments.back().items[place].number = place == c_.place ? 1 : 0;
    site_.lowering().add_call(std::move(call));
    static_cast<Layout&>(result) = layout;
    return result;
  }

  const Site& site_;
  const Convolution& c_;
  DType type_;
  int dims_;
  int first_ = 0;             // The dimensions from this one on are folded.
  std::vector<Expr> folded_;  // Their taps and the channels, which become the new channels.
  bool has_channels_inside_ = true;
  std::vector<Expr> image_sizes_;
  std::vector<Expr> weight_sizes_;
};

}  // namespace

std::optional<Tensor> with_folded_window(const Site& site, const Convolution& part,
                                         const Call& traced) {
  if (site.on_cpu() || part.groups != 1 || as<ConvolutionCall>(traced.kind)->is_transposed)
    return std::nullopt;
  Folding folding(site, part);
  return folding.pays() ? std::optional(folding.lower(traced)) : std::nullopt;
}

}  // namespace fw
