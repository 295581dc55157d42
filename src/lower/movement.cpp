// Operators that move elements by a rule that does not depend on data.

#include "lower/site.h"
#include "support/containers.h"

namespace fw {
namespace {

// Each further part of a concatenation costs every element a test and a select.
constexpr int kMostPartsInOneLoop = 8;

Position with(Position at, int dim, Expr coordinate) {
  at[dim] = coordinate;
  return at;
}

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

void concatenate(const Site& site, std::vector<Tensor> parts, int dim) {
  std::erase_if(parts, [](const Tensor& part) { return part.numel() == 0; });
  Tensor whole = site.output();
  Expr start = 0;
  for (int first = 0; first < count(parts); first += kMostPartsInOneLoop) {
    const auto group =
        std::span(parts).subspan(first, std::min(kMostPartsInOneLoop, count(parts) - first));
    Expr length = 0;
    for (const Tensor& part : group) length += part.sizes[dim];
    if (first > 0) whole = site.lowering().next_version(whole);
    site.fill(whole.narrowed(dim, start, length), [&](Body& body, const Position& at) {
      return concatenated(body, group, dim, at, whole.dtype);
    });
    start += length;
  }
  site.give(0, whole);
}

void stack(const Site& site) {
  const int dim = site.dim(1, site.result().layout.rank());
  std::vector<Tensor> parts = site.tensors(0);
  for (Tensor& part : parts) part = part.unsqueezed(dim);
  concatenate(site, parts, dim);
}

// Gives each padded dimension, and how much is added before it.
std::vector<std::pair<int, Expr>> padding_before(const Site& site, int place, int rank) {
  const auto amounts = site.sizes(place);
  std::vector<std::pair<int, Expr>> padded;
  for (int i = 0; i < count(amounts); i += 2) padded.emplace_back(rank - 1 - i / 2, amounts[i]);
  return padded;
}

void constant_pad(const Site& site) {
  const Tensor input = site.tensor(0);
  site.compute([&](Body& body, const Position& at) {
    const Value filler = site.operand(body, 2, {}, input.dtype);
    if (input.numel() == 0) return filler;
    Position source = at;
    Value inside;
    for (const auto& [dim, before] : padding_before(site, 1, input.rank())) {
      inside = inside & body.is_in_range(at[dim] - before, input.sizes[dim]);
      source[dim] = Expr::within(at[dim] - before, input.sizes[dim]);
    }
    return select(inside, body.load(input, source, inside), filler);
  });
}

Rule edge_pad(Expr (*fold_back)(Expr position, Expr last)) {
  return [fold_back](const Site& site) {
    const Tensor input = site.tensor(0);
    site.compute([&](Body& body, Position at) {
      for (const auto& [dim, before] : padding_before(site, 1, input.rank())) {
        at[dim] = Expr::within(fold_back(at[dim] - before, input.sizes[dim] - 1), input.sizes[dim]);
      }
      return body.load(input, at);
    });
  };
}

Expr reflected(Expr position, Expr last) {
  const Expr mirrored = max(position, -position);
  return min(mirrored, 2 * last - mirrored);
}

Expr clamped(Expr position, Expr last) { return min(max(position, 0), last); }

// Where a slice lies along one dimension.
struct Strip {
  int dim;
  Expr start;
  Expr step;
};

Expr wrapped(Expr position, Expr size) {
  if (is_nonnegative(position)) return position;
  decline_unless(is_less(position, 0), "the sign of a position is known only at run time");
  return position + size;
}

Strip strip_of_slice(const Site& site, int dim_place) {
  const auto& sizes = site.result().layout.sizes;
  const int dim = site.dim(dim_place, count(sizes));
  const Expr start = site.has(dim_place + 1) ? site.size(dim_place + 1) : 0;
  return {dim, min(max(wrapped(start, sizes[dim]), 0), sizes[dim]), site.size(dim_place + 3)};
}

Strip strip_of_select(const Site& site, int dim_place) {
  const auto& sizes = site.result().layout.sizes;
  const int dim = site.dim(dim_place, count(sizes));
  return {dim, wrapped(site.size(dim_place + 1), sizes[dim]), 1};
}

// `part` on the strip, and `base` or zero elsewhere.
void embed(const Site& site, const Strip& strip, const Tensor& part, std::optional<Tensor> base) {
  const DType type = site.result().dtype;
  const Expr length = part.sizes[strip.dim];
  // A small change to an input is made in place, if the input may be overwritten.
  if (base && site.lowering().is_version_of_input(*base) &&
      2 * length->hint <= base->sizes[strip.dim]->hint) {
    return site.give(0, site.lowering().update(*base, [&](const Tensor& target) {
      const Tensor window = target.narrowed(strip.dim, strip.start, length, strip.step);
      return site.loop(part.sizes, [&](Body& body, const Position& at) {
        body.store(window, at, body.load(part, at));
      });
    }));
  }
  site.compute([&](Body& body, const Position& at) {
    const Expr offset = at[strip.dim] - strip.start;
    const Expr inside = floor_div(offset, strip.step);
    const Value hit =
        body.is_in_range(inside, length) & body.is_nonnegative(-mod(offset, strip.step));
    const Value other = base ? body.load(*base, at) : body.constant(0, type);
    if (part.numel() == 0) return other;
    const Position source = with(at, strip.dim, Expr::within(inside, length));
    return select(hit, body.load(part, source, hit).to(type), other);
  });
}

void embed_diagonal(const Site& site, const Tensor& part, std::optional<Tensor> base) {
  const int rank = site.result().layout.rank();
  const Expr offset = site.integer(2);
  const int rows = site.dim(3, rank);
  const int columns = site.dim(4, rank);
  site.compute([&](Body& body, const Position& at) {
    const Value other = base ? body.load(*base, at) : body.constant(0, site.result().dtype);
    if (part.numel() == 0) return other;
    Position source;
    for (int dim = 0; dim < rank; ++dim) {
      if (dim != rows && dim != columns) source.push_back(at[dim]);
    }
    source.push_back(Expr::within(at[is_nonnegative(offset) ? rows : columns], part.sizes.back()));
    const Value hit = body.is_in_range(at[columns] - at[rows] - offset, 1);
    return select(hit, body.load(part, source, hit).to(other.dtype()), other);
  });
}

void embed_strided(const Site& site) {
  Lowering& lowering = site.lowering();
  const AtenValue& result = site.result();
  const Tensor part = site.tensor(1);
  const Layout window{site.sizes(2), site.sizes(3)};
  const Expr start = site.has(4) ? site.size(4) - result.storage_offset : 0;
  const Expr room = result.layout.numel();
  decline_unless(result.layout.is_dense() && window.is_injective() && is_nonnegative(start) &&
                     is_nonnegative(room - start - window.reach()),
                 "its window may overlap itself or leave the tensor");
  const auto write = [&](const Tensor& target) {
    return site.loop(window.sizes, [&](Body& body, const Position& at) {
      body.store({View{window, target.buffer, start}, target.dtype, target.device}, at,
                 body.load(part, at));
    });
  };
  if (window.numel() != room) {
    return site.give(0, lowering.update(lowering.as_traced(site.argument(0).value), write));
  }
  const Tensor fresh = lowering.allocate(result.dtype, result.device, result.layout);
  write(fresh);
  site.give(0, fresh);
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
  const Expr source = mod(flat.offset_of(at) - shifts.at(0), flat.numel());
  for (int dim = 0; dim < input.rank(); ++dim) {
    at[dim] = mod(floor_div(source, flat.strides[dim]), flat.sizes[dim]);
  }
}

void repeat(const Site&, const Tensor& input, Position& at) {
  for (int back = 1; back <= input.rank(); ++back) {
    at.end()[-back] = mod(at.end()[-back], input.sizes.end()[-back]);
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
  rules.add("constant_pad_nd", constant_pad);
  rules.add("reflection_pad1d reflection_pad2d reflection_pad3d", edge_pad(reflected));
  rules.add("replication_pad1d replication_pad2d replication_pad3d", edge_pad(clamped));
  rules.add("slice_scatter",
            [](S site) { embed(site, strip_of_slice(site, 2), site.tensor(1), site.tensor(0)); });
  rules.add("slice_backward",
            [](S site) { embed(site, strip_of_slice(site, 2), site.tensor(0), std::nullopt); });
  rules.add("select_scatter", [](S site) {
    const Strip strip = strip_of_select(site, 2);
    embed(site, strip, site.tensor(1).unsqueezed(strip.dim), site.tensor(0));
  });
  rules.add("select_backward", [](S site) {
    const Strip strip = strip_of_select(site, 2);
    embed(site, strip, site.tensor(0).unsqueezed(strip.dim), std::nullopt);
  });
  rules.add("diagonal_scatter",
            [](S site) { embed_diagonal(site, site.tensor(1), site.tensor(0)); });
  rules.add("diagonal_backward",
            [](S site) { embed_diagonal(site, site.tensor(0), std::nullopt); });
  rules.add("as_strided_scatter", embed_strided);
  rules.add("flip", moved(flip));
  rules.add("roll", moved(roll));
  rules.add("repeat", moved(repeat));
  rules.add("triu", triangle(1));
  rules.add("tril", triangle(-1));
}

}  // namespace fw
