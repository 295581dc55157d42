// Writes at positions that a tensor holds.

#include "lower/indexing.h"

namespace fw {
namespace {

// On a GPU, every warp of an ordered scatter reads all the indices.
constexpr int64_t kMostOrderedPositions = 1 << 20;

struct Write {
  Position at;
  Value value;
  Value mask = {};
};

struct Scatter {
  Combine combine = Combine::Assign;
  // Set where eager gives the same bits on every run, which rules out racing atomics.
  bool ordered = false;
};

void scatter_into(const Site& site, Tensor base, Scatter how, const std::vector<Expr>& sizes,
                  const std::function<Write(Body&, const Position&)>& write) {
  Lowering& lowering = site.lowering();
  const DType type = site.result().dtype;
  if (how.combine != Combine::Assign) {
    // Atomics exist for 32 and 64 bits, and halves gain accuracy by it.
    DType wide = math_type(type);
    if (size_of(wide) < 4) wide = DType::I32;
    if (wide != base.dtype)
      base = lowering.copy(base, wide, Layout::dense(base.sizes, base.order()));
  }
  how.ordered |= lowering.is_deterministic() || site.on_cpu();
  const Tensor result = lowering.update(base, [&](const Tensor& target) {
    return product(sizes) != 0 && site.loop(sizes, [&](Body& body, const Position& at) {
      const Write one = write(body, at);
      body.scatter(target.with_a_dimension(), one.at, one.value, how.combine, how.ordered,
                   one.mask);
    });
  });
  site.give(0, result.dtype == type ? result : lowering.copy(result, type, site.layout_for(0)));
}

// With `whole_position`, the index tensor says where each element goes; else each slice.
void scatter_along(const Site& site, Scatter how, bool whole_position, int scale = kNone) {
  const Tensor base = site.tensor(0);
  const Tensor indices = site.tensor(2).with_a_dimension();
  const int dim = site.dim(1, base.rank());
  std::vector<Expr> sizes = base.with_a_dimension().sizes;
  const Expr size = sizes[dim];
  sizes[dim] = indices.sizes[0];
  if (whole_position) sizes = indices.sizes;
  const bool fills = !whole_position && !site.is_tensor(3);
  scatter_into(site, base, how, sizes, [&](Body& body, const Position& at) {
    Write one{at, site.operand(body, 3, at, base.dtype)};
    if (scale != kNone) {
      const DType math = math_type(base.dtype);
      one.value = one.value.to(math) * site.operand(body, scale, {}, math);
    }
    one.at[dim] = indirect_position(site, body, indices, whole_position ? at : Position{at[dim]},
                                    size, fills ? Negatives::Wrap : Negatives::Raise);
    return one;
  });
}

void scatter(const Site& site) {
  const std::string mode = site.text(4);
  const Combine combine = mode == "add" ? Combine::Sum : Combine::Prod;
  scatter_along(site, {mode.empty() ? Combine::Assign : combine}, true);
}

void scatter_reduce(const Site& site) {
  std::string mode = site.text(4);
  if (mode == "amax" || mode == "amin") mode.erase(0, 1);
  const auto combine = combine_named(mode);
  decline_unless(combine && *combine <= Combine::Min && site.flag(5),
                 "means and include_self=False are not covered");
  scatter_along(site, {combine.value_or(Combine::Sum)}, true);
}

// tensor[mask] = number needs no scatter.
bool put_through_mask(const Site& site) {
  const auto& indices = site.argument(1).items;
  const Tensor base = site.tensor(0);
  if (indices.empty() || indices.back().value == kNone || site.tensor(2).numel() != 1) return false;
  Tensor mask = site.tensor_of(indices.back());
  const auto is_none = [](const AtenArgument& index) { return index.value == kNone; };
  if (mask.dtype != DType::Bool || !std::all_of(indices.begin(), indices.end() - 1, is_none)) {
    return false;
  }
  while (std::ssize(indices) - 1 + mask.rank() < base.rank()) mask = mask.unsqueezed(mask.rank());
  site.compute([&](Body& body, const Position& at) {
    const Value old = body.read(base, at);
    const Value given = body.read(site.tensor(2), Position(site.tensor(2).rank())).to(old.dtype());
    return select(body.load(mask, at), site.flag(3) ? old + given : given, old);
  });
  return true;
}

void index_put(const Site& site) {
  if (put_through_mask(site)) return;
  const AdvancedIndex index(site, site.tensor(0), 1);
  const Tensor values = site.tensor(2);
  const Scatter how = site.flag(3) ? Scatter{Combine::Sum, true} : Scatter{};
  decline_unless(site.on_cpu() || !how.ordered || index.positions()->hint <= kMostOrderedPositions,
                 "PyTorch's sort is faster for so many indices");
  scatter_into(site, site.tensor(0), how, index.sizes(), [&](Body& body, const Position& at) {
    Position in_values = at;
    while (std::ssize(in_values) < values.rank()) in_values.insert(in_values.begin(), 0);
    return Write{index.locate(body, at), body.load(values, in_values)};
  });
}

void embedding_backward(const Site& site) {
  decline_unless(!site.flag(4), "scale_grad_by_freq is not covered");
  const Tensor gradient = site.tensor(0);
  const Tensor tokens = site.tensor(1);
  const Tensor zeros = site.temporary(math_type(gradient.dtype), site.result().layout.sizes);
  site.fill(zeros, [&](Body& body, const Position&) { return body.constant(0, zeros.dtype); });
  scatter_into(site, zeros, {Combine::Sum, true}, gradient.sizes,
               [&](Body& body, const Position& at) {
                 const Position token(at.begin(), at.end() - 1);
                 const Expr row =
                     indirect_position(site, body, tokens, token, zeros.sizes[0], Negatives::Raise);
                 Write one{{row, at.back()}, body.load(gradient, at)};
                 if (site.size(3) != -1)
                   one.mask = unequal(body.index(row), body.index(site.size(3)));
                 return one;
               });
}

}  // namespace

void add_scatter_rules(Rules& rules) {
  using S = const Site&;
  rules.add("scatter", scatter);
  rules.add("scatter_add", [](S site) { scatter_along(site, {Combine::Sum}, true); });
  rules.add("scatter_reduce", scatter_reduce);
  rules.add("index_add", [](S site) { scatter_along(site, {Combine::Sum}, false, 4); });
  rules.add("index_copy index_fill.int_Scalar", [](S site) { scatter_along(site, {}, false); });
  rules.add("index_put _unsafe_index_put", index_put);
  rules.add("embedding_dense_backward", embedding_backward);
}

}  // namespace fw
