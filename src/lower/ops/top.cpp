// The few largest or smallest elements of a row.

#include <cmath>

#include "lower/helpers/sort_keys.h"
#include "support/arithmetic.h"

namespace fw {
namespace {

// Eager selects from longer rows faster than a block sorts them.
constexpr int64_t kLongestSortedForTop = 512;
// Each selected element takes a pass over the row, which a GPU must hold in registers.
constexpr int64_t kMostSelected = 16;
constexpr int64_t kLongestSelectedOnGpu = 4096;
// Longer rows are cut into chunks, of which a warp reduces the longest as a sub-row.
constexpr int64_t kShortestChunk = 8;
constexpr int64_t kLongestChunk = 256;
// Sorting the candidates pays if the row has so many times as many elements.
constexpr int64_t kElementsForASorted = 8;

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
    const SortKeys all(site_, elements, dim_, descends_, [&](Body& body, const Position& at) {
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
                return is_plain ? x : SortKeys::ordered_bits(x);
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

void top(const Site& site) {
  if (top_of_long_rows(site)) return;
  // Eager takes any of equal elements, which would show all the time in a coarser type.
  decline_unless(site.tensor(0).dtype == DType::F32, "such rows are covered only in float32");
  const SortKeys keys(site, site.tensor(0), site.dim(2, site.tensor(0).rank()), site.flag(3));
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

void add_top_rules(Rules& rules) { rules.add("topk.default", top); }

}  // namespace fw
