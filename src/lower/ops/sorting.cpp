// Sorting of rows that fit a block, and the few largest or smallest elements of a row.

#include <cmath>

#include "lower/helpers/scatter.h"
#include "support/arithmetic.h"

namespace fw {
namespace {

// Ranking compares all pairs of a row, and beats eager's sort up to these lengths.
constexpr int64_t kLongestRankedOnCpu = 256;
constexpr int64_t kLongestRankedOnGpu = 32;
// A block sorts contiguous rows up to this length. Eager selects from long rows faster than that.
constexpr int64_t kLongestSortedOnGpu = 4096;
constexpr int64_t kLongestSortedForTop = 512;
// Each selected element takes a pass over the row, which a GPU must hold in registers.
constexpr int64_t kMostSelected = 16;
constexpr int64_t kLongestSelectedOnGpu = 4096;
// Longer rows are cut into chunks, of which a warp reduces the longest as a sub-row.
constexpr int64_t kShortestChunk = 8;
constexpr int64_t kLongestChunk = 256;
// Sorting the candidates pays if the row has so many times as many elements.
constexpr int64_t kElementsForASorted = 8;

// The rows of a tensor as distinct integers, which rise in the order that is wanted. The upper
// half of each stands for its element, and the lower half is its position, so ties keep their
// order.
class Keys {
 public:
  // `lower_half` may give another one. If that is negative, the element goes last.
  Keys(const Site& site, Tensor input, int dim, bool descends, const Site::Element& lower_half = {})
      : site_(site), input_(std::move(input)), dim_(dim) {
    decline_unless(input_.rank() > 0 && input_.dtype != DType::U32 && input_.dtype != DType::U64,
                   "it has no dimension, or its elements are wide and unsigned");
    keys_ = site.lowering().allocate(DType::I64, site.device(),
                                     Layout::dense(input_.sizes, input_.order()));
    site.fill(keys_, [&](Body& body, const Position& at) {
      const Value upper = ordered_bits(body.read(input_, at));
      if (is_wide()) return descends ? ~upper : upper;
      const Value key = apply(OpKind::ShiftLeft, (descends ? ~upper : upper).to(DType::I64), 32);
      if (!lower_half) return key | body.index(at[dim]);
      const Value lower = lower_half(body, at);
      return select(lower < 0, body.constant(highest_of(DType::I64), DType::I64), key | lower);
    });
  }

  [[nodiscard]] Expr length() const { return input_.sizes[dim_]; }
  [[nodiscard]] bool is_short() const {
    return length()->hint <= (site_.on_cpu() ? kLongestRankedOnCpu : kLongestRankedOnGpu);
  }

  [[nodiscard]] bool fits_block(int64_t longest) const {
    return !site_.on_cpu() && !is_wide() && input_.strides[dim_] == 1 && is_less(4, length()) &&
           length()->hint <= longest;
  }

  // Gives the positions of each row's elements in order or, as I64, their whole keys.
  [[nodiscard]] Tensor sorted(DType type = DType::I32) const {
    if (!fits_block(kLongestSortedOnGpu)) return ranked();
    return site_.computed(type, input_.sizes, [&](Body& body, const Position& at) {
      return body.scan(Combine::Sort, body.load(keys_, at), dim_).to(type);
    });
  }

  // Does the same by counting: each element goes after those with smaller keys.
  [[nodiscard]] Tensor ranked() const {
    const Tensor ranks =
        site_.computed(DType::I32, input_.sizes, [&](Body& body, const Position& at) {
          return Window(body, {length()}).fold(Combine::Sum, [&](const Position& other) {
            const Value key = body.load(keys_, with(at, dim_, other[0]));
            const Value own = body.load(keys_, at);
            if (!is_wide()) return (key < own).to(DType::I32);
            const Value wins_tie = equal(key, own) & body.is_nonnegative(at[dim_] - other[0] - 1);
            return ((key < own) | wins_tie).to(DType::I32);
          });
        });
    return scattered(site_, site_.filled(DType::I32, input_.sizes, 0), {}, input_.sizes,
                     [&](Body& body, const Position& at) {
                       return Write{with(at, dim_, body.computed(body.load(ranks, at), length())),
                                    body.index(at[dim_], DType::I32)};
                     });
  }

  // Gives the first positions of that order. Each pass finds the least key above the last one.
  [[nodiscard]] Tensor selected(int64_t how_many, DType type = DType::I32) const {
    std::vector<Tensor> found;
    for (int64_t pass = 0; pass < how_many; ++pass) {
      found.push_back(site_.computed(
          DType::I64, with(input_.sizes, dim_, 1), [&](Body& body, const Position& at) {
            return Window(body, {length()}).fold(Combine::Min, [&](const Position& other) {
              const Value key = body.load(keys_, with(at, dim_, other[0]));
              if (found.empty()) return key;
              return select(key > body.load(found.back(), at), key,
                            body.constant(highest_of(DType::I64), DType::I64));
            });
          }));
    }
    return site_.computed(type, with(input_.sizes, dim_, how_many),
                          [&](Body& body, const Position& at) {
                            Value key = body.load(found[0], with(at, dim_, 0));
                            for (int64_t pass = 1; pass < how_many; ++pass)
                              key = select(body.is_nonnegative(at[dim_] - pass),
                                           body.load(found[pass], with(at, dim_, 0)), key);
                            return key.to(type);
                          });
  }

  // Gives the values at `positions` and those positions, as far as the results are long.
  void give(const Tensor& positions) const {
    site_.compute([&](Body& body, const Position& at) {
      return body.load(input_, with(at, dim_, body.computed(body.load(positions, at), length())));
    });
    site_.fill(site_.output(1),
               [&](Body& body, const Position& at) { return body.load(positions, at); });
    site_.lowering().set_bound(site_.node().results[1], length());
  }

  // NaN is the largest, and the two zeros are equal.
  static Value ordered_bits(Value x) {
    const DType type = size_of(x.dtype()) == 8 ? DType::I64 : DType::I32;
    if (!is_float(x.dtype())) return x.to(type);
    const Value size = bitcast(abs(x), type);
    return select(is_nan(x), x.body->constant(highest_of(type), type), select(x < 0, -size, size));
  }

 private:
  // Such keys have no room for positions.
  [[nodiscard]] bool is_wide() const { return size_of(input_.dtype) == 8; }

  const Site& site_;
  Tensor input_;
  int dim_;
  Tensor keys_;
};

// The best k elements of a long last dimension lie in the k chunks with the best extremes, or after
// the last whole chunk. So the row is read once, and then only those candidates.
class ChunkedTop {
 public:
  ChunkedTop(const Site& site, Tensor input, int64_t how_many, bool descends)
      : site_(site),
        input_(std::move(input)),
        dim_(input_.rank() - 1),
        length_(input_.sizes.back()->number),
        how_many_(how_many),
        descends_(descends),
        chunk_(power_of_two_below(
            std::min<int64_t>({std::llround(std::sqrt(length_ / how_many)), kLongestChunk,
                               kLongestSortedOnGpu / (how_many + 1)}))),
        chunks_(length_ / chunk_) {}

  [[nodiscard]] bool pays() const {
    return chunk_ >= kShortestChunk &&
           (how_many_ <= kMostSelected || length_ >= kElementsForASorted * how_many_ * chunk_);
  }

  // Gives the keys of the best elements, in order. They hold the values too, which a matmul that
  // computes its candidates anew might not give a second time.
  [[nodiscard]] Tensor keys() const {
    const Tensor extremes = best_of_chunks();
    const Tensor chosen =
        chunks_ > kLongestSortedOnGpu
            ? ChunkedTop(site_, extremes, how_many_, descends_).keys()
            : best(
                  extremes, [&](Body&, const Position& at) { return at[dim_]; }, chunks_);
    const Place place = [&](Body& body, const Position& at) {
      const Expr rank = floor_div(at[dim_], chunk_);
      const Value key = body.load(chosen, with(at, dim_, min(rank, how_many_ - 1)));
      const Value chunk = select(body.is_nonnegative(rank - how_many_),
                                 static_cast<double>(chunks_), position_in(key));
      return body.computed(chunk, ceil_quotient(length_, chunk_)) * chunk_ + mod(at[dim_], chunk_);
    };
    const int64_t slots = (how_many_ + (length_ % chunk_ != 0 ? 1 : 0)) * chunk_;
    const Tensor candidates = site_.computed(
        input_.dtype, with(input_.sizes, dim_, slots), [&](Body& body, const Position& at) {
          return body.load(input_, with(at, dim_, min(place(body, at), length_ - 1)));
        });
    return best(candidates, place, length_);
  }

  // A key's lowest bit is its element's sign, which its upper half lacks for a zero.
  static Value position_in(Value key) { return apply(OpKind::ShiftRight, key.to(DType::I32), 1); }
  [[nodiscard]] Value value_in(Value key) const {
    const Value upper = apply(OpKind::ShiftRight, key, 32).to(DType::I32);
    const Value sign = apply(OpKind::ShiftLeft, key.to(DType::I32), 31);
    return bitcast(abs(descends_ ? ~upper : upper) | sign, DType::F32);
  }

 private:
  using Place = std::function<Expr(Body&, const Position&)>;

  // `place` gives an element's position in a row that ends at `end`.
  [[nodiscard]] Tensor best(const Tensor& elements, const Place& place, int64_t end) const {
    const Keys all(site_, elements, dim_, descends_, [&](Body& body, const Position& at) {
      const Expr position = place(body, at);
      const Value x = body.read(elements, at);
      const Value is_negative = (is_float(x.dtype()) ? bitcast(x, DType::I32) : x) < 0;
      return select(body.is_nonnegative(end - 1 - position),
                    body.index(2 * position) | is_negative.to(DType::I64), -1);
    });
    return how_many_ <= kMostSelected ? all.selected(how_many_, DType::I64)
                                      : all.sorted(DType::I64);
  }

  // A minimum must pass over NaN, and so compares integers.
  [[nodiscard]] Tensor best_of_chunks() const {
    const bool is_plain = descends_ && is_float(input_.dtype);
    return site_.computed(
        is_plain ? input_.dtype : DType::I32, with(input_.sizes, dim_, chunks_),
        [&](Body& body, const Position& at) {
          return Window(body, {chunk_}, 0)
              .fold(descends_ ? Combine::Max : Combine::Min, [&](const Position& within) {
                const Value x = body.read(input_, with(at, dim_, at[dim_] * chunk_ + within[0]));
                return is_plain ? x : Keys::ordered_bits(x);
              });
        });
  }

  const Site& site_;
  Tensor input_;
  int dim_;
  int64_t length_;
  int64_t how_many_;
  bool descends_;
  int64_t chunk_;
  int64_t chunks_;
};

// Returns false unless the rows are long ones on a GPU.
bool top_of_long_rows(const Site& site) {
  const Tensor input = site.tensor(0);
  const int64_t length = input.rank() > 0 ? input.sizes.back().constant().value_or(0) : 0;
  const int64_t how_many = site.integer(1);
  if (site.on_cpu() || length <= kLongestSelectedOnGpu || length > INT32_MAX / 2 || how_many <= 0 ||
      site.dim(2, input.rank()) != input.rank() - 1 || input.strides.back() != 1)
    return false;
  const ChunkedTop chunked(site, input, how_many, site.flag(3));
  if ((input.dtype != DType::F32 && !is_half(input.dtype)) || !chunked.pays()) return false;
  const Tensor keys = chunked.keys();
  site.compute(
      [&](Body& body, const Position& at) { return chunked.value_in(body.load(keys, at)); });
  site.fill(site.output(1), [&](Body& body, const Position& at) {
    return ChunkedTop::position_in(body.load(keys, at));
  });
  site.lowering().set_bound(site.node().results[1], length);
  return true;
}

// `arg` is the index of the dimension, which the direction follows.
Rule sort(int arg) {
  return [arg](const Site& site) {
    const Keys keys(site, site.tensor(0), site.dim(arg, site.tensor(0).rank()), site.flag(arg + 1));
    // A later call must not meet a long row with a quadratic kernel.
    decline_unless(
        (keys.is_short() || keys.fits_block(kLongestSortedOnGpu)) && keys.length().constant(),
        "its rows are long, or their length varies");
    keys.give(keys.sorted());
  };
}

void top(const Site& site) {
  if (top_of_long_rows(site)) return;
  // Eager takes any of equal elements, which would show all the time in a coarser type.
  decline_unless(site.tensor(0).dtype == DType::F32, "such rows are covered only in float32");
  const Keys keys(site, site.tensor(0), site.dim(2, site.tensor(0).rank()), site.flag(3));
  const int64_t how_many = site.integer(1);
  decline_unless(keys.length().constant() && how_many > 0 && keys.length()->hint <= INT32_MAX,
                 "it selects nothing, or the length of its rows varies");
  if (how_many <= kMostSelected && (site.on_cpu() || keys.length()->hint <= kLongestSelectedOnGpu))
    return keys.give(keys.selected(how_many));
  decline_unless(keys.is_short() || keys.fits_block(kLongestSortedForTop),
                 "it selects many elements, or from long rows");
  keys.give(keys.sorted());
}

}  // namespace

void add_sorting_rules(Rules& rules) {
  rules.add("sort.default", sort(1));
  rules.add("sort.stable", sort(2));
  rules.add("topk.default", top);
}

}  // namespace fw
