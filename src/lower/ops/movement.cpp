// Operators that move elements by a rule that does not depend on data.

#include <utility>
#include "lower/helpers/strip.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// Each further part of a concatenation costs every element a test and a select.
constexpr int kMostPartsInOneLoop = 8;
// Stores of fewer neighbours than this waste much of each cache line.
constexpr int64_t kShortestRun = 32;

Value concatenated(Body& body, std::span<const Tensor> parts, int dim, const Position& at,
                   DType type) {
  Value result;
  Expr start = 0;
  for (const Tensor& part : parts) {
    const Expr inside = at[dim] - start;
    const Position source = with(at, dim, Expr::within(inside, part.sizes[dim]));
    const Value value = body.load(part, source, body.is_in_range(inside, part.sizes[dim])).to(type);
    result = result ? select(body.is_nonnegative(inside), value, result) : value;
    start += part.sizes[dim];
  }
  return result;
}

bool has_long_runs(const Tensor& whole, int dim, const Tensor& part) {
  const Expr run = part.sizes[dim] * whole.strides[dim];
  return run->hint >= kShortestRun || run == part.numel();
}

// One loop over the whole result fuses into its readers. But if the result has to be in memory
// anyway, a loop for each part does better: it fuses with whatever makes that part.
void concatenate(const Site& site, std::vector<Tensor> parts, int dim) {
  std::erase_if(parts, [](const Tensor& part) { return part.numel() == 0; });
  const Tensor whole = site.output();
  const bool is_stored =
      site.lowering().is_materialized(site.result().storage) || count(parts) > kMostPartsInOneLoop;
  const auto is_long = [&](const Tensor& part) { return has_long_runs(whole, dim, part); };
  const int per_loop = is_stored && std::ranges::all_of(parts, is_long) ? 1 : kMostPartsInOneLoop;
  std::vector<Tensor> windows;
  Expr start = 0;
  for (int first = 0; first < count(parts); first += per_loop) {
    const auto group = std::span(parts).subspan(first, std::min(per_loop, count(parts) - first));
    Expr length = 0;
    for (const Tensor& part : group) length += part.sizes[dim];
    windows.push_back(count(parts) > per_loop ? site.lowering().part_of(whole) : whole);
    site.fill(windows.back().narrowed(dim, start, length), [&](Body& body, const Position& at) {
      return concatenated(body, group, dim, at, whole.dtype);
    });
    start += length;
  }
  if (windows.size() > 1) site.lowering().join(windows, whole);
}

void stack(const Site& site) {
  const int dim = site.dim(1, site.result().layout.rank());
  std::vector<Tensor> parts = site.tensors(0);
  for (Tensor& part : parts) part = part.unsqueezed(dim);
  concatenate(site, parts, dim);
}

Rule moved(const std::function<void(const Site&, const Tensor&, Position&)>& find_source) {
  return [find_source](const Site& site) {
    const Tensor input = site.tensor(0);
    site.compute([&](Body& body, Position at) {
      if (input.rank() > 0) find_source(site, input, at);
      return body.load(input, at);
    });
  };
}

void flip(const Site& site, const Tensor& input, Position& at) {
  for (const int64_t given : site.integers(1)) {
    const int dim = Site::wrap_dim(given, input.rank());
    at[dim] = input.sizes[dim] - 1 - at[dim];
  }
}

void roll(const Site& site, const Tensor& input, Position& at) {
  const auto shifts = site.sizes(1);
  const auto dims = site.integers(2);
  for (size_t i = 0; i < dims.size(); ++i) {
    const int dim = Site::wrap_dim(dims[i], input.rank());
    at[dim] = mod(at[dim] - shifts[i], input.sizes[dim]);
  }
  if (!dims.empty()) return;
  const Layout flat = Layout::contiguous(input.sizes);
  at = unflattened(mod(flat.offset_of(at) - shifts.at(0), flat.numel()), flat.sizes);
}

void repeat(const Site&, const Tensor& input, Position& at) {
  for (int back = 1; back <= input.rank(); ++back) {
    at.end()[-back] = mod(at.end()[-back], input.sizes.end()[-back]);
  }
}

void rotate(const Site& site, const Tensor& input, Position& at) {
  const auto dims = site.integers(2);
  const int first = Site::wrap_dim(dims.at(0), input.rank());
  const int second = Site::wrap_dim(dims.at(1), input.rank());
  const int64_t turns = floor_remainder(site.integer(1), 4);
  if (turns % 2 == 1) std::swap(at[first], at[second]);
  if (turns >= 2) at[first] = input.sizes[first] - 1 - at[first];
  if (turns == 1 || turns == 2) at[second] = input.sizes[second] - 1 - at[second];
}

void shuffle_pixels(const Site& site, const Tensor& /*input*/, Position& at) {
  const Expr factor = site.size(1);
  const auto image = at.end() - 3;
  image[0] = (image[0] * factor + mod(image[1], factor)) * factor + mod(image[2], factor);
  image[1] = floor_div(image[1], factor);
  image[2] = floor_div(image[2], factor);
}

void unshuffle_pixels(const Site& site, const Tensor& /*input*/, Position& at) {
  const Expr factor = site.size(1);
  const auto image = at.end() - 3;
  image[1] = image[1] * factor + mod(floor_div(image[0], factor), factor);
  image[2] = image[2] * factor + mod(image[0], factor);
  image[0] = floor_div(image[0], factor * factor);
}

void shuffle_channels(const Site& site, const Tensor& input, Position& at) {
  const Expr groups = site.size(1);
  at[1] = mod(at[1], groups) * floor_div(input.sizes[1], groups) + floor_div(at[1], groups);
}

void reshape(const Site& site, const Tensor& input, Position& at) {
  at = unflattened(Layout::contiguous(site.result().layout.sizes).offset_of(at), input.sizes);
}

void permute(const Site& site, const Tensor& input, Position& at) {
  const Position permuted = at;
  const auto dims = site.integers(1);
  for (int dim = 0; dim < input.rank(); ++dim)
    at[Site::wrap_dim(dims[dim], input.rank())] = permuted[dim];
}

void transpose(const Site& site, const Tensor& input, Position& at) {
  if (!site.has(1)) return std::swap(at.front(), at.back());
  std::swap(at[site.dim(1, input.rank())], at[site.dim(2, input.rank())]);
}

void slice(const Site& site, const Tensor& input, Position& at) {
  const Strip strip = Strip::of_slice(site, 1, input.sizes);
  at[strip.dim] = strip.start + at[strip.dim] * strip.step;
}

void select_one(const Site& site, const Tensor& input, Position& at) {
  const Strip strip = Strip::of_select(site, 1, input.sizes);
  at.insert(at.begin() + strip.dim, strip.start);
}

void narrow(const Site& site, const Tensor& input, Position& at) {
  const int dim = site.dim(1, input.rank());
  const Expr start = site.size(2);
  decline_unless(is_nonnegative(start), "it may count from the end");
  at[dim] += start;
}

void diagonal(const Site& site, const Tensor& input, Position& at) {
  const Expr offset = site.size(1);
  const int rows = site.dim(2, input.rank());
  const int columns = site.dim(3, input.rank());
  const Position others = std::exchange(at, {});
  for (int dim = 0, next = 0; dim < input.rank(); ++dim) {
    at.push_back(dim == rows      ? others.back() + max(-offset, 0)
                 : dim == columns ? others.back() + max(offset, 0)
                                  : others[next++]);
  }
}

void unbind(const Site& site) {
  const Tensor input = site.tensor(0);
  const int dim = site.dim(1, input.rank());
  for (int part = 0; site.wants(part); ++part) {
    site.fill(site.output(part), [&](Body& body, Position at) {
      at.insert(at.begin() + dim, part);
      return body.load(input, at);
    });
  }
}

Rule triangle(int side) {
  return [side](const Site& site) {
    site.compute([&](Body& body, const Position& at) {
      const Expr above = at.back() - at.end()[-2] - site.size(1);
      return select(body.is_nonnegative(above * side), body.load(site.tensor(0), at), 0);
    });
  };
}

}  // namespace

void add_movement_rules(Rules& rules) {
  using S = const Site&;
  rules.add("cat", [](S site) {
    concatenate(site, site.tensors(0), site.dim(1, site.result().layout.rank()));
  });
  rules.add("stack", stack);
  rules.add("flip prims.rev", moved(flip));
  rules.add("roll", moved(roll));
  rules.add("repeat", moved(repeat));
  rules.add("view_copy.default squeeze_copy unsqueeze_copy", moved(reshape));
  rules.add("alias_copy detach_copy expand_copy", moved([](S, const Tensor&, Position&) {}));
  rules.add("permute_copy", moved(permute));
  rules.add("t_copy transpose_copy", moved(transpose));
  rules.add("slice_copy", moved(slice));
  rules.add("select_copy", moved(select_one));
  rules.add("narrow_copy", moved(narrow));
  rules.add("diagonal_copy", moved(diagonal));
  rules.add("unbind_copy", unbind);
  rules.add("rot90", moved(rotate));
  rules.add("pixel_shuffle", moved(shuffle_pixels));
  rules.add("pixel_unshuffle", moved(unshuffle_pixels));
  rules.add("channel_shuffle", moved(shuffle_channels));
  rules.add("triu", triangle(1));
  rules.add("tril", triangle(-1));
}

}  // namespace fw
