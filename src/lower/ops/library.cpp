// Matmuls become library calls, which a later pass may generate.

#include "lower/helpers/reduction.h"
#include "support/containers.h"

namespace fw {
namespace {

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

}  // namespace

void add_library_rules(Rules& rules) {
  rules.add("mm bmm", matmul(false, true));
  rules.add("addmm baddbmm", matmul(true, true));
  rules.add("mv _int_mm", matmul(false, false));
  rules.add("_scaled_mm _scaled_mm_v2", scaled_matmul);
  rules.add("_grouped_mm", grouped_matmul);
  rules.add("addbmm addmv _addmm_activation", matmul(true, false));
  add_attention_rules(rules);
  add_convolution_rules(rules);
}

}  // namespace fw
