// Matmuls and convolution go to PyTorch's libraries, in layouts that suit them.

#include "lower/helpers/reduction.h"
#include "support/containers.h"

namespace fw {
namespace {

bool is_set(const Site& site, int arg) { return site.argument(arg).literal.number != 0; }

// A library gives each matrix of a batch a tile of its own, however small the matrix is.
bool multiply_as_loops(const Site& site) {
  constexpr int64_t kLongestSide = 8;
  constexpr int64_t kFewestMatrices = 256;
  const AtenValue& left = site.lowering().traced(site.argument(0).value);
  const AtenValue& right = site.lowering().traced(site.argument(1).value);
  const auto is_short = [](Expr side) {
    return side.constant() && side != 0 && side->number <= kLongestSide;
  };
  if (site.name() != "aten.bmm.default" || !is_float(left.dtype) ||
      left.layout.sizes[0]->hint < kFewestMatrices || !is_short(left.layout.sizes[1]) ||
      !is_short(left.layout.sizes[2]) || !is_short(right.layout.sizes[2]))
    return false;
  site.compute([&](Body& body, const Position& at) {
    return Window(body, {left.layout.sizes[2]}, kLongestSide)
        .fold(Combine::Sum, [&](const Position& k) {
          return body.read(site.tensor(0), with(at, 2, k[0])) *
                 body.read(site.tensor(1), with(at, 1, k[0]));
        });
  });
  return true;
}

Rule matmul(bool has_addend, bool is_gemm) {
  return [=](const Site& site) {
    if (multiply_as_loops(site)) return;
    const bool has_loop_form = is_gemm && site.name().ends_with(".default");
    site.lowering().add_call(
        site.node(),
        MatmulCall{{}, has_addend, has_loop_form, site.lowering().settings().allows_tf32});
  };
}

void grouped_matmul(const Site& site) {
  MatmulCall kind;
  kind.allows_tf32 = site.lowering().settings().allows_tf32;
  kind.is_grouped = !site.has(3);  // A bias is left for PyTorch to refuse.
  site.lowering().add_call(site.node(), kind);
}

void scaled_matmul(const Site& site) {
  MatmulCall kind;
  kind.is_scaled = true;
  site.lowering().add_call(site.node(), kind);
}

ConvolutionCall convolution_kind(const Site& site, bool is_backward) {
  return {{}, is_backward, is_set(site, is_backward ? 7 : 6)};
}

Layout channels_last(const std::vector<Expr>& sizes) { return Layout::dense(sizes, {0, 2, 3, 1}); }

// A convolution or its backward, with some arguments and results replaced.
class Convolution {
 public:
  // `input` and `groups` are indices of arguments. The weight follows the input.
  Convolution(const Site& site, int input, int groups) : site_(site) {
    const AtenNode& node = site.node();
    call_ = {.name = site.name(),
             .callee = node.callee,
             .kind = convolution_kind(site, input > 0),
             .keywords = node.keywords};
    for (const AtenArgument& argument : node.arguments) {
      call_.arguments.push_back(site.lowering().resolve(argument));
    }
    call_.results.resize(node.results.size());
    // Tensor cores and oneDNN want channels innermost, and transpose on each call otherwise.
    const Tensor image = site.tensor(input);
    // On a CPU that pays only where one convolution hands its result on to another. So it is in
    // float32, where cuDNN's own transpose also rounds to TF32, which else takes another pass.
    const bool pays_alone = !site.on_cpu() && image.dtype != DType::F32;
    const bool pays = site.size(groups) == 1 && (pays_alone || site.lowering().has_another(node));
    relays_ = image.rank() == 4 && image.dtype != DType::F64 && is_float(image.dtype) &&
              (pays || image.addresses_like(channels_last(image.sizes)));
    for (int arg = 0; relays_ && arg <= input + 1; ++arg) {
      Tensor given = site.tensor(arg);
      const Layout wanted = channels_last(given.sizes);
      if (!given.addresses_like(wanted)) given = site.lowering().copy(given, given.dtype, wanted);
      given.strides = wanted.strides;
      call_.arguments[arg] = Argument::of(given);
    }
  }

  Argument& argument(int arg) { return call_.arguments[arg]; }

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
  if (!is_ordinary(site, 0))
    return site.lowering().add_call(site.node(), convolution_kind(site, false));
  Convolution call(site, 0, 8);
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
  rules.add("mm bmm", matmul(false, true));
  rules.add("addmm baddbmm", matmul(true, true));
  rules.add("mv _int_mm", matmul(false, false));
  rules.add("_scaled_mm", scaled_matmul);
  rules.add("_grouped_mm", grouped_matmul);
  rules.add("addbmm addmv _addmm_activation", matmul(true, false));
  add_attention_rules(rules);
  rules.add("convolution", convolution);
  rules.add("convolution_backward", convolution_backward);
}

}  // namespace fw
