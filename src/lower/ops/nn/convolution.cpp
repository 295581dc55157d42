// A convolution that takes no other form is a library call in layouts that suit it, which a later
// pass may generate.

#include "lower/helpers/convolution.h"

#include "lower/helpers/reduction.h"
#include "support/containers.h"

namespace fw {
namespace {

bool is_set(const Site& site, int arg) { return site.argument(arg).literal.number != 0; }

bool is_wanted(const Site& site, int gradient) {
  return site.wants(gradient) && site.argument(10).items[gradient].literal.number != 0;
}

ConvolutionCall convolution_kind(const Site& site, bool is_backward) {
  return {{}, is_backward, is_set(site, is_backward ? 7 : 6)};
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
      const Tensor given = in_channels_last(site, site.tensor(arg));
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

// Gives the call as it was traced, but for the layouts of its tensors. Its results have no buffers.
Call traced_call(const Site& site, int input) {
  Call call{.name = site.name(),
            .callee = site.node().callee,
            .kind = convolution_kind(site, input > 0),
            .keywords = site.node().keywords};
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

// A sequence with few channels would only be transposed for a matmul.
std::optional<Tensor> folded(const Site& site, const Convolution& part, const Call& traced) {
  const int input = as<ConvolutionCall>(traced.kind)->is_backward ? 1 : 0;
  if (part.taps() == 1 && !wants_channels_last(site, input, input + 8)) return std::nullopt;
  return with_folded_window(site, part, traced);
}

// cuDNN leaves the bias to a kernel of its own, which we can fuse instead.
void convolution(const Site& site) {
  if (!is_ordinary(site, 0))
    return site.lowering().add_call(site.node(), convolution_kind(site, false));
  const Call traced = traced_call(site, 0);
  std::optional<Tensor> result;
  for (const Convolution& part : Convolution::of(&traced)) {
    if (const auto stencil = as_stencil(site, part)) return site.give(0, *stencil);
    result = folded(site, part, traced);
  }
  const bool adds_bias = site.has(2) && !site.on_cpu();
  if (!result) {
    LaidOutCall call(site, 0, 8);
    if (adds_bias) call.argument(2) = {};
    result = call.receive(0);
    call.add();
  }
  const Tensor& unbiased = *result;
  if (!adds_bias) return site.give(0, unbiased);
  const Tensor biased = site.lowering().allocate(unbiased.dtype, unbiased.device, unbiased);
  site.fill(biased, [&](Body& body, const Position& at) {
    return body.read(unbiased, at) + body.read(site.tensor(2), {at[1]});
  });
  site.give(0, biased);
}

void convolution_backward(const Site& site) {
  if (!is_ordinary(site, 1))
    return site.lowering().add_call(site.node(), convolution_kind(site, true));
  const Call traced = traced_call(site, 1);
  std::vector<int> computed;
  for (const Convolution& part : Convolution::of(&traced)) {
    auto result = as_stencil(site, part);
    if (!result) result = folded(site, part, traced);
    if (!result) continue;
    site.give(part.place, *result);
    computed.push_back(part.place);
  }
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
