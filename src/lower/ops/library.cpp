// Matrix products, convolution and attention go to PyTorch's libraries, in layouts that suit them.

#include "lower/helpers/reduction.h"
#include "support/containers.h"

namespace fw {
namespace {

void library_call(const Site& site) {
  site.lowering().add_call(site.node(), Call::Role::Library, "");
}

Layout channels_last(const std::vector<Expr>& sizes) { return Layout::dense(sizes, {0, 2, 3, 1}); }

// A convolution or its backward, with some arguments and results replaced.
class Convolution {
 public:
  // `input` and `groups` are places; the weight follows the input.
  Convolution(const Site& site, int input, int groups) : site_(site) {
    const AtenNode& node = site.node();
    call_ = {.name = site.name(), .callee = node.callee, .keywords = node.keywords};
    for (const AtenArgument& argument : node.arguments) {
      call_.arguments.push_back(site.lowering().resolve(argument));
    }
    call_.results.resize(node.results.size());
    // Tensor cores and oneDNN want channels innermost, and transpose on each call otherwise.
    const Tensor image = site.tensor(input);
    relays_ = image.rank() == 4 && image.dtype != DType::F64 && is_float(image.dtype) &&
              (site.size(groups) == 1 || image.addresses_like(channels_last(image.sizes)));
    for (int place = 0; relays_ && place <= input + 1; ++place) {
      Tensor given = site.tensor(place);
      const Layout wanted = channels_last(given.sizes);
      if (!given.addresses_like(wanted)) given = site.lowering().copy(given, given.dtype, wanted);
      given.strides = wanted.strides;
      call_.arguments[place] = Argument::of(given);
    }
  }

  Argument& argument(int place) { return call_.arguments[place]; }

  Tensor receive(int result) {
    const AtenValue& traced = site_.result(result);
    const bool is_relaid = relays_ && traced.layout.rank() == 4;
    Tensor tensor =
        site_.lowering().allocate(traced.dtype, traced.device,
                                  is_relaid ? channels_last(traced.layout.sizes) : traced.layout);
    call_.results[result] = Argument::of(tensor);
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

// cuDNN leaves the bias to a kernel of its own, which we can fuse instead.
void convolution(const Site& site) {
  if (!is_ordinary(site, 0)) return library_call(site);
  Convolution call(site, 0, 8);
  const bool adds_bias = site.has(2) && !site.on_cpu();
  if (adds_bias) call.argument(2) = {};
  const Tensor product = call.receive(0);
  call.add();
  if (!adds_bias) return;
  const Tensor biased = site.lowering().allocate(product.dtype, product.device, product);
  site.fill(biased, [&](Body& body, const Position& at) {
    return body.read(product, at) + body.read(site.tensor(2), {at[1]});
  });
  site.give(0, biased);
}

void convolution_backward(const Site& site) {
  if (!is_ordinary(site, 1)) return library_call(site);
  Convolution call(site, 1, 9);
  auto& wanted = call.argument(10).items;
  for (const int result : {0, 1, 2}) {
    const bool is_ours = result == 2 && !site.on_cpu();
    if (is_ours) wanted[result].number = 0;
    if (site.wants(result) && !is_ours && wanted[result].number != 0) call.receive(result);
  }
  call.add();
  if (!site.wants(2) || site.on_cpu()) return;
  const Tensor gradient = site.tensor(0);
  std::vector<int> summed = {0};
  for (int dim = 2; dim < gradient.rank(); ++dim) summed.push_back(dim);
  const Tensor result = site.output(2);
  for_each_row(site, ReducedShape(gradient.sizes, summed), [&](const Row& row) {
    row.store(result, row.sum([&](const Position& at) { return row.body.read(gradient, at); }));
  });
}

}  // namespace

void add_library_rules(Rules& rules) {
  rules.add("mm addmm bmm baddbmm addbmm mv addmv _addmm_activation _int_mm _scaled_mm _grouped_mm",
            library_call);
  for (const std::string_view kind : {"_scaled_dot_product_flash", "_scaled_dot_product_efficient",
                                      "_scaled_dot_product_cudnn"}) {
    rules.add(cat(kind, "_attention ", kind, "_attention_backward"), library_call);
  }
  rules.add(
      "_scaled_dot_product_flash_attention_for_cpu "
      "_scaled_dot_product_flash_attention_for_cpu_backward _flash_attention_forward "
      "_flash_attention_backward _efficient_attention_forward _efficient_attention_backward",
      library_call);
  rules.add("convolution", convolution);
  rules.add("convolution_backward", convolution_backward);
}

}  // namespace fw
