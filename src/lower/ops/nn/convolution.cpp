// A depthwise convolution becomes a stencil. Others are library calls in layouts that suit them,
// which a later pass may generate.

#include "ir/convolution.h"

#include <numeric>

#include "lower/helpers/reduction.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kFewTaps = 9;
constexpr int64_t kFewTapsInLine = 16;
constexpr int64_t kSomeTaps = 25;
constexpr int64_t kMostTaps = 64;

bool is_set(const Site& site, int arg) { return site.argument(arg).literal.number != 0; }

bool is_wanted(const Site& site, int gradient) {
  return site.wants(gradient) && site.argument(10).items[gradient].literal.number != 0;
}

ConvolutionCall convolution_kind(const Site& site, bool is_backward) {
  return {{}, is_backward, is_set(site, is_backward ? 7 : 6)};
}

Layout channels_last(const std::vector<Expr>& sizes) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return Layout::dense(sizes, order);
}

// Tensor cores and oneDNN want channels innermost, and transpose on each call otherwise.
bool wants_channels_last(const Site& site, int input, int groups) {
  const Tensor image = site.tensor(input);
  if (image.dtype == DType::F64) return false;
  // On a CPU that pays only where one convolution hands its result on to another. So it is in
  // float32, where cuDNN's own transpose also rounds to TF32, which else takes another pass.
  const bool pays_alone = !site.on_cpu() && image.dtype != DType::F32;
  const bool pays =
      site.size(groups) == 1 && (pays_alone || site.lowering().has_another(site.node()));
  if (image.rank() == 4) return pays || image.addresses_like(channels_last(image.sizes));
  const auto fills_vectors = [](Expr channels) { return is_multiple(channels, 8); };
  return pays && pays_alone && fills_vectors(site.tensor(input + 1).sizes[0]) &&
         fills_vectors(site.tensor(input + 1).sizes[1]);
}

// PyTorch knows channels-last only from two dimensions on, so a sequence becomes one row.
std::vector<Expr> with_a_row(std::vector<Expr> sizes) {
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 2, 1);
  return sizes;
}

// A convolution or its backward, with some arguments and results replaced.
class LaidOutCall {
 public:
  // `input` and `groups` are indices of arguments. The weight follows the input.
  LaidOutCall(const Site& site, int input, int groups) : site_(site) {
    const AtenNode& node = site.node();
    call_ = {.name = site.name(),
             .callee = node.callee,
             .kind = convolution_kind(site, input > 0),
             .keywords = node.keywords};
    for (const AtenArgument& argument : node.arguments) {
      call_.arguments.push_back(site.lowering().resolve(argument));
    }
    call_.results.resize(node.results.size());
    relays_ = wants_channels_last(site, input, groups);
    for (int arg = 0; relays_ && arg <= input + 1; ++arg) {
      Tensor given = site.tensor(arg);
      const Layout wanted = channels_last(given.sizes);
      if (!given.addresses_like(wanted)) given = site.lowering().copy(given, given.dtype, wanted);
      call_.arguments[arg] =
          Argument::of(View{channels_last(with_a_row(given.sizes)), given.buffer, given.offset});
    }
    if (!relays_ || site.tensor(input).rank() != 3) return;
    // These are the stride, the padding, the dilation and the padding of the result.
    for (const auto& [place, number] : {std::pair(3, 1), {4, 0}, {5, 1}, {7, 0}}) {
      auto& items = call_.arguments[input + place].items;
      items.insert(items.begin(), Argument::of(Expr(number)));
    }
  }

  Argument& argument(int arg) { return call_.arguments[arg]; }

  Tensor receive(int result) {
    const AtenValue& traced = site_.result(result);
    const std::vector<Expr>& sizes = traced.layout.sizes;
    const bool is_relaid = relays_ && sizes.size() > 1;
    Tensor tensor = site_.lowering().allocate(
        traced.dtype, traced.device, is_relaid ? channels_last(with_a_row(sizes)) : traced.layout);
    call_.results[result] = Argument::of(tensor);
    if (is_relaid) static_cast<Layout&>(tensor) = channels_last(sizes);
    site_.give(result, tensor);
    return tensor;
  }

  void add() { site_.lowering().add_call(std::move(call_)); }

 private:
  const Site& site_;
  Call call_;
  bool relays_ = false;
};

bool is_ordinary(const Site& site, int input) {
  const AtenValue& traced = site.lowering().traced(site.argument(input).value);
  return is_float(traced.dtype) && traced.layout.numel() != 0;
}

void sum_gradient_of_bias(const Site& site) {
  const Tensor gradient = site.tensor(0);
  std::vector<int> summed = {0};
  for (int dim = 2; dim < gradient.rank(); ++dim) summed.push_back(dim);
  const Tensor result = site.output(2);
  for_each_row(site, ReducedShape(gradient.sizes, summed), [&](const Row& row) {
    row.store(result, row.sum([&](const Position& at) { return row.body.read(gradient, at); }));
  });
}

bool has_channels_inside(const View& image) { return image.strides[1] == 1; }

// Libraries keep a large window in registers, which a stencil does not. But for some layouts, and
// on a CPU for some types and for a weight's gradient, PyTorch has only a plain loop or first
// reorders its tensors.
bool suits_stencil(const Site& site, const Convolution& part) {
  const std::optional<bool> generates = site.lowering().settings().generates_products;
  const int64_t taps = part.taps()->number;
  if (!part.is_depthwise() || taps > kMostTaps) return false;
  if (generates) return *generates;
  const int dims = part.weight.rank() - 2;
  const bool is_line = contains(std::span(part.weight.sizes).subspan(2), part.taps());
  if (!site.on_cpu())
    return taps <= (is_line ? kFewTapsInLine : kFewTaps) &&
           (dims == 1 || !has_channels_inside(part.image));
  const DType type = site.tensor(0).dtype;
  const bool has_library =
      type == DType::F32 || (is_half(type) && site.lowering().settings().has_avx512);
  return !has_library || part.computed == Convolution::Part::Weight || is_line ||
         taps <= (dims == 2 && !has_channels_inside(part.image) ? kFewTaps : kSomeTaps);
}

// Gives the call as it was traced, but for the layouts of its tensors. Its results have no buffers.
Call traced_call(const Site& site, int input) {
  Call call{.name = site.name(), .kind = convolution_kind(site, input > 0)};
  for (int arg = 0; arg < count(site.node().arguments); ++arg) {
    call.arguments.push_back(site.is_tensor(arg) ? Argument::of(site.tensor(arg))
                                                 : site.lowering().resolve(site.argument(arg)));
  }
  for (const int result : {0, 1}) {
    const bool is_given = input == 0 ? result == 0 : is_wanted(site, result);
    call.results.push_back(is_given ? Argument::of(View{site.result(result).layout, kNone, 0})
                                    : Argument());
  }
  return call;
}

// Gives the places of the results that it has computed.
std::vector<int> lower_as_stencils(const Site& site, int input) {
  const Call call = traced_call(site, input);
  std::vector<Convolution> parts = Convolution::of(&call);
  std::erase_if(parts, [&](const Convolution& part) { return !suits_stencil(site, part); });
  std::vector<int> places;
  if (parts.empty()) return places;
  Lowering& lowering = site.lowering();
  const Tensor image = site.tensor(input);
  const Tensor weight = site.tensor(input + 1);
  // Vectors lie along the image's innermost dimension, so the others follow its order.
  const bool is_relaid = has_channels_inside(image) && image.sizes[1] != 1;
  std::vector<int> order(weight.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.end());
  const Layout layout_of_weight = Layout::dense(weight.sizes, order);
  Tensor gradient = site.tensor(0);
  if (input > 0 && has_channels_inside(gradient) != has_channels_inside(image))
    gradient =
        lowering.copy(gradient, gradient.dtype, Layout::dense(gradient.sizes, image.order()));
  for (Convolution& part : parts) {
    if (input > 0) (is_set(site, 7) ? part.image : part.features) = gradient;
    const bool is_weight = part.computed == Convolution::Part::Weight;
    const AtenValue& traced = site.result(part.place);
    const Tensor result =
        is_weight ? site.output(1)
                  : lowering.allocate(traced.dtype, traced.device,
                                      Layout::dense(traced.layout.sizes, image.order()));
    if (!is_weight) {
      site.give(0, result);
      if (is_relaid) part.weight = lowering.copy(weight, weight.dtype, layout_of_weight);
    }
    part.result() = result;
    lowering.add_loop(part.as_stencil(lowering.buffers()));
    places.push_back(part.place);
  }
  return places;
}

// cuDNN leaves the bias to a kernel of its own, which we can fuse instead.
void convolution(const Site& site) {
  if (!is_ordinary(site, 0))
    return site.lowering().add_call(site.node(), convolution_kind(site, false));
  if (!lower_as_stencils(site, 0).empty()) return;
  LaidOutCall call(site, 0, 8);
  const bool adds_bias = site.has(2) && !site.on_cpu();
  if (adds_bias) call.argument(2) = {};
  const Tensor unbiased = call.receive(0);
  call.add();
  if (!adds_bias) return;
  const Tensor biased = site.lowering().allocate(unbiased.dtype, unbiased.device, unbiased);
  site.fill(biased, [&](Body& body, const Position& at) {
    return body.read(unbiased, at) + body.read(site.tensor(2), {at[1]});
  });
  site.give(0, biased);
}

void convolution_backward(const Site& site) {
  if (!is_ordinary(site, 1))
    return site.lowering().add_call(site.node(), convolution_kind(site, true));
  const std::vector<int> computed = lower_as_stencils(site, 1);
  const bool sums_bias = !site.on_cpu() || !computed.empty();
  std::vector<int> left;
  for (const int result : {0, 1, 2}) {
    if (is_wanted(site, result) && !contains(computed, result) && (result < 2 || !sums_bias))
      left.push_back(result);
  }
  if (!left.empty()) {
    LaidOutCall call(site, 1, 9);
    for (const int result : {0, 1, 2})
      call.argument(10).items[result].number = contains(left, result) ? 1 : 0;
    for (const int result : left) call.receive(result);
    call.add();
  }
  if (sums_bias && site.wants(2)) sum_gradient_of_bias(site);
}

}  // namespace

void add_convolution_rules(Rules& rules) {
  rules.add("convolution", convolution);
  rules.add("convolution_backward", convolution_backward);
}

}  // namespace fw
