// Writes at positions that a tensor holds.

#include "lower/helpers/scatter.h"
#include "lower/helpers/indexing.h"
#include "support/containers.h"

namespace fw {
namespace {

// On a GPU, every warp of an ordered scatter reads all the indices.
constexpr int64_t kMostOrderedPositions = 1 << 20;
// One warp sums a row in shared memory, so it takes many rows to fill a GPU.
constexpr int64_t kLongestSummedRow = 8192;
constexpr int64_t kFewestSummedRows = 512;

// The operators whose first arguments are a tensor, a dimension and indices.
class Along {
 public:
  // The indices say where each element goes, or each slice.
  enum class Unit : uint8_t { Element, Slice };
  using Element = std::function<Value(Body&, const Position&)>;

  Along(const Site& site, Unit unit, Negatives negatives = Negatives::Raise)
      : site_(site), unit_(unit), negatives_(negatives) {}

  [[nodiscard]] Tensor write(const Tensor& base, Combine combine, const Element& element) const {
    const Tensor indices = site_.tensor(2).with_a_dimension();
    const int dim = site_.dim(1, base.rank());
    const std::vector<Expr> whole = base.with_a_dimension().sizes;
    const auto sizes = unit_ == Unit::Element ? indices.sizes : with(whole, dim, indices.sizes[0]);
    return scattered(site_, base, {combine}, sizes, [&](Body& body, const Position& at) {
      const Position which = unit_ == Unit::Element ? at : Position{at[dim]};
      const Expr position = indirect_position(site_, body, indices, which, whole[dim], negatives_);
      return Write{with(at, dim, position), element(body, at)};
    });
  }

  [[nodiscard]] Element source() const {
    return [this](Body& body, const Position& at) {
      site_.require_fitting(3, site_.tensor(0).dtype);
      return site_.operand(body, 3, at, site_.tensor(0).dtype);
    };
  }

  void give(Combine combine, const Element& element) const {
    give_converted(site_, 0, write(site_.tensor(0), combine, element));
  }
  void give(Combine combine) const { give(combine, source()); }

  void give_sums(const Element& element) const {
    const Tensor base = site_.tensor(0);
    const Tensor indices = site_.tensor(2);
    const int dim = site_.dim(1, base.rank());
    if (is_one_in_each_row()) return give_one_in_each_row(element);
    if (is_within_rows()) return give_sums_within_rows(element);
    const bool is_by_row = indices.rank() == 1 && (unit_ == Unit::Slice || base.rank() == 1);
    if (!is_by_row || base.rank() == 0 || base.numel() == 0 || size_of(math_type(base.dtype)) < 4 ||
        !has_hot_rows(base.sizes[dim], indices.numel()))
      return give(Combine::Sum, element);
    const DType type = math_type(base.dtype);
    const Tensor sums = sums_by_row(
        site_, type, dim, indices.sizes,
        [&](Body& body, const Position& source, const Position& at) {
          return Contribution{
              indirect_position(site_, body, indices, source, base.sizes[dim], negatives_),
              element(body, with(at, dim, source[0])).to(type)};
        });
    site_.compute(
        [&](Body& body, const Position& at) { return body.read(base, at) + body.load(sums, at); });
  }

 private:
  // The gradient of a token's log-probability is such a scatter into zeros.
  [[nodiscard]] bool is_one_in_each_row() const {
    const Tensor base = site_.tensor(0);
    return unit_ == Unit::Element && base.rank() > 0 && is_float(base.dtype) &&
           site_.tensor(2).sizes == with(base.sizes, site_.dim(1, base.rank()), 1) &&
           is_less(0, base.numel()) && site_.lowering().is_zeros(base);
  }

  // As a comparison, it fuses with its readers and need not be stored.
  void give_one_in_each_row(const Element& element) const {
    const Tensor base = site_.tensor(0);
    const int dim = site_.dim(1, base.rank());
    site_.compute([&](Body& body, const Position& at) {
      const Position source = with(at, dim, 0);
      const Expr length = base.sizes[dim];
      const Expr target =
          indirect_position(site_, body, site_.tensor(2), source, length, negatives_);
      const Value zero = body.read(base, at);
      return select(equal(body.narrow_index(target, length), body.narrow_index(at[dim], length)),
                    zero + element(body, source).to(zero.dtype()), zero);
    });
  }

  // Tells whether a warp can sum each row in shared memory, and the result is written whole anyway.
  [[nodiscard]] bool is_within_rows() const {
    const Tensor base = site_.tensor(0);
    const Tensor indices = site_.tensor(2);
    const int dim = site_.dim(1, base.rank());
    if (site_.on_cpu() || unit_ != Unit::Element || base.rank() < 2 ||
        indices.rank() != base.rank())
      return false;
    const int64_t length = base.sizes[dim].constant().value_or(0);
    return math_type(base.dtype) == DType::F32 && length > 1 && length <= kLongestSummedRow &&
           base.strides[dim] == 1 && with(indices.sizes, dim, length) == base.sizes &&
           is_less(0, indices.numel()) && base.numel()->hint >= kFewestSummedRows * length &&
           (is_narrow_float(base.dtype) || site_.lowering().is_zeros(base));
  }

  void give_sums_within_rows(const Element& element) const {
    const Tensor base = site_.tensor(0);
    const Tensor indices = site_.tensor(2);
    const int dim = site_.dim(1, base.rank());
    site_.compute([&](Body& body, const Position& at) {
      return body.read(base, at) +
             Window(body, {indices.sizes[dim]}).fold(Combine::Sum, [&](const Position& term) {
               const Position source = with(at, dim, term[0]);
               const Expr target =
                   indirect_position(site_, body, indices, source, base.sizes[dim], negatives_);
               return select(equal(body.index(target), body.index(at[dim])),
                             element(body, source).to(DType::F32), 0);
             });
    });
  }

  const Site& site_;
  Unit unit_;
  Negatives negatives_;
};

void scatter(const Site& site) {
  const std::string mode = site.text(4);
  const Combine combine = mode == "add" ? Combine::Sum : Combine::Prod;
  Along(site, Along::Unit::Element).give(mode.empty() ? Combine::Assign : combine);
}

void index_add(const Site& site) {
  const Along along(site, Along::Unit::Slice);
  along.give_sums([&](Body& body, const Position& at) {
    const DType math = math_type(site.tensor(0).dtype);
    return along.source()(body, at).to(math) * site.operand(body, 4, {}, math);
  });
}

// Many slices are filled through a mask, which leaves the work pointwise.
void index_fill(const Site& site) {
  constexpr int64_t kMostSlicesForEachFilled = 16;
  const Along along(site, Along::Unit::Slice, Negatives::Wrap);
  const Tensor base = site.tensor(0);
  const Tensor indices = site.tensor(2).with_a_dimension();
  const int dim = site.dim(1, base.rank());
  if (base.rank() < 2 || !is_less(0, base.numel()) ||
      indices.numel()->hint * kMostSlicesForEachFilled < base.sizes[dim]->hint)
    return along.give(Combine::Assign);
  const Expr length = base.sizes[dim];
  const Tensor is_filled = scattered(
      site, site.filled(DType::Bool, {length}, 0), {}, indices.sizes,
      [&](Body& body, const Position& at) {
        return Write{{indirect_position(site, body, indices, at, length, Negatives::Wrap)},
                     body.constant(1, DType::Bool)};
      });
  site.compute([&](Body& body, const Position& at) {
    return select(body.load(is_filled, {at[dim]}), along.source()(body, at), body.load(base, at));
  });
}

// Integers round down, as in eager.
Value mean_of(Value total, Value count) {
  if (is_float(total.dtype())) return total / count;
  return total / count - (apply(OpKind::Rem, total, count) < 0).to(total.dtype());
}

void reduce_along(const Site& site, Along::Unit unit) {
  std::string mode = site.text(4);
  if (mode == "amax" || mode == "amin") mode.erase(0, 1);
  const auto named = combine_named(mode);
  decline_unless(named && (*named <= Combine::Min || *named == Combine::Mean),
                 "its reduction is unknown");
  const Combine combine = named == Combine::Mean ? Combine::Sum : named.value_or(Combine::Sum);
  const Along along(site, unit);
  Tensor base = site.tensor(0);
  if (!site.flag(5)) {
    base = along.write(base, Combine::Assign, [&](Body& body, const Position&) {
      return body.constant(identity_of(combine, base.dtype), base.dtype);
    });
  }
  const Tensor totals = along.write(base, combine, along.source());
  if (named != Combine::Mean) return give_converted(site, 0, totals);
  const Tensor counts =
      along.write(site.filled(DType::I32, base.sizes, site.flag(5) ? 1 : 0), Combine::Sum,
                  [](Body& body, const Position&) { return body.constant(1, DType::I32); });
  site.compute([&](Body& body, const Position& at) {
    const Value total = body.load(totals, at).to(base.dtype).to(totals.dtype);
    return mean_of(total, maximum(body.load(counts, at), 1).to(totals.dtype));
  });
}

// tensor[mask] = values needs no scatter if the values are the same for each true position.
bool put_through_mask(const Site& site) {
  const auto& indices = site.argument(1).items;
  const Tensor base = site.tensor(0);
  const Tensor values = site.tensor(2);
  if (indices.empty() || indices.back().value == kNone) return false;
  Tensor mask = site.tensor_of(indices.back());
  const auto is_none = [](const AtenArgument& index) { return index.value == kNone; };
  const int after = base.rank() - (count(indices) - 1) - mask.rank();
  const int leading = std::max(0, values.rank() - after);
  if (mask.dtype != DType::Bool || !std::all_of(indices.begin(), indices.end() - 1, is_none) ||
      product(std::span(values.sizes).first(leading)) != 1) {
    return false;
  }
  for (int dim = 0; dim < after; ++dim) mask = mask.unsqueezed(mask.rank());
  site.compute([&](Body& body, const Position& at) {
    const Value old = body.read(base, at);
    Position in_values(leading);
    in_values.insert(in_values.end(), at.end() - after, at.end());
    const Value given = body.read(values, in_values).to(old.dtype());
    return select(body.load(mask, at), site.flag(3) ? old + given : given, old);
  });
  return true;
}

// The gradient of indexing with one tensor adds to zeros.
bool add_to_zeros(const Site& site) {
  const auto& indices = site.argument(1).items;
  const auto is_given = [](const AtenArgument& index) { return index.value != kNone; };
  const Tensor base = site.tensor(0);
  const Tensor values = site.tensor(2);
  if (!site.flag(3) || site.on_cpu() || !is_float(base.dtype) ||
      std::ranges::count_if(indices, is_given) != 1 || !site.lowering().is_zeros(base))
    return false;
  const int dim = static_cast<int>(std::ranges::find_if(indices, is_given) - indices.begin());
  const Tensor rows = site.tensor_of(indices[dim]);
  if (size_of(rows.dtype) == 1 || values.rank() > base.rank() + rows.rank() - 1) return false;
  give_sums_by_row(site, dim, rows.sizes, [&](Body& body, const Position& source, Position at) {
    at.insert(at.erase(at.begin() + dim), source.begin(), source.end());
    return Contribution{
        indirect_position(site, body, rows, source, base.sizes[dim], Negatives::Wrap),
        body.load(values, at).to(math_type(base.dtype))};
  });
  return true;
}

void index_put(const Site& site) {
  if (put_through_mask(site) || add_to_zeros(site)) return;
  const Tensor values = site.tensor(2);
  const AdvancedIndex index(site, site.tensor(0), 1, values.sizes);
  const Scatter how = site.flag(3) ? Scatter{Combine::Sum, !index.is_mask()} : Scatter{};
  decline_unless(site.on_cpu() || !how.ordered || index.positions()->hint <= kMostOrderedPositions,
                 "PyTorch's sort is faster for so many indices");
  give_converted(
      site, 0,
      scattered(site, site.tensor(0), how, index.sizes(), [&](Body& body, const Position& at) {
        Position in_values = at;
        while (std::ssize(in_values) < values.rank()) in_values.insert(in_values.begin(), 0);
        return Write{index.locate(body, at), body.load(values, in_values)};
      }));
}

// It takes a tensor, a mask, indices and values.
void masked_index_add(const Site& site) {
  const AdvancedIndex index(site, site.tensor(0), 2, {});
  give_converted(site, 0,
                 scattered(site, site.tensor(0), {Combine::Sum}, index.sizes(),
                           [&](Body& body, const Position& at) {
                             return Write{index.locate(body, at, true),
                                          body.load(site.tensor(3), at),
                                          body.load(site.tensor(1), at)};
                           }));
}

void put(const Site& site) {
  const Tensor base = site.tensor(0);
  const Tensor indices = site.tensor(1);
  const Tensor source = site.tensor(2);
  const Scatter how{site.flag(3) ? Combine::Sum : Combine::Assign};
  give_converted(
      site, 0, scattered(site, base, how, {indices.numel()}, [&](Body& body, const Position& at) {
        const Expr flat = indirect_position(site, body, indices, unflattened(at[0], indices.sizes),
                                            base.numel(), Negatives::Wrap);
        return Write{unflattened(flat, base.sizes),
                     body.load(source, unflattened(at[0], source.sizes))};
      }));
}

void max_unpool(const Site& site, int dims) {
  const Tensor input = site.tensor(0);
  decline_unless(input.strides == Layout::contiguous(input.sizes).strides,
                 "tracing has its result's strides wrong");
  const Tensor zeros = site.filled(input.dtype, site.result().layout.sizes, 0);
  const std::vector image(zeros.sizes.end() - dims, zeros.sizes.end());
  site.give(0, scattered(site, zeros, {}, input.sizes, [&](Body& body, const Position& at) {
              Write one{{at.begin(), at.end() - dims}, body.load(input, at)};
              extend(one.at, unflattened(indirect_position(site, body, site.tensor(1), at,
                                                           product(image), Negatives::Raise),
                                         image));
              return one;
            }));
}

void embedding_backward(const Site& site) {
  const Tensor gradient = site.tensor(0);
  const Tensor tokens = site.tensor(1);
  const Expr rows = site.result().layout.sizes[0];
  const auto row_of = [&](Body& body, const Position& token) {
    return indirect_position(site, body, tokens, token, rows, Negatives::Raise);
  };
  std::optional<Tensor> counts;
  if (site.flag(4)) {
    counts = scattered(site, site.filled(DType::I32, {rows}, 0), {Combine::Sum}, tokens.sizes,
                       [&](Body& body, const Position& at) {
                         return Write{{row_of(body, at)}, body.constant(1, DType::I32)};
                       });
  }
  give_sums_by_row(site, 0, tokens.sizes, [&](Body& body, Position token, const Position& at) {
    const Expr row = row_of(body, token);
    token.push_back(at[1]);
    Contribution one{row, body.read(gradient, token)};
    if (counts) one.value = one.value / body.load(*counts, {row}).to(one.value.dtype());
    if (site.size(3) != -1) one.mask = unequal(body.index(row), body.index(site.size(3)));
    return one;
  });
}

}  // namespace

void add_scatter_rules(Rules& rules) {
  using S = const Site&;
  using enum Along::Unit;
  rules.add("scatter", scatter);
  rules.add("scatter_add", [](S site) {
    const Along along(site, Element);
    along.give_sums(along.source());
  });
  rules.add("scatter_reduce", [](S site) { reduce_along(site, Element); });
  rules.add("index_reduce", [](S site) { reduce_along(site, Slice); });
  rules.add("index_add", index_add);
  rules.add("index_copy", [](S site) { Along(site, Slice).give(Combine::Assign); });
  rules.add("index_fill", index_fill);
  rules.add("index_put _unsafe_index_put", index_put);
  rules.add("_unsafe_masked_index_put_accumulate", masked_index_add);
  rules.add("put", put);
  rules.add("max_unpool2d", [](S site) { max_unpool(site, 2); });
  rules.add("max_unpool3d", [](S site) { max_unpool(site, 3); });
  rules.add("embedding_dense_backward", embedding_backward);
}

}  // namespace fw
