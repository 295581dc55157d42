// Sorting of rows that fit a block, and the few largest or smallest elements of a row.

#include "lower/helpers/scatter.h"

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

// The rows of a tensor as distinct integers, which rise in the order that is wanted. The upper
// half of each stands for its element, and the lower half is its position, so ties keep their
// order.
class Keys {
 public:
  Keys(const Site& site, int dim, bool descends) : site_(site), input_(site.tensor(0)), dim_(dim) {
    decline_unless(input_.rank() > 0 && input_.dtype != DType::U32 && input_.dtype != DType::U64,
                   "it has no dimension, or its elements are wide and unsigned");
    keys_ = site.lowering().allocate(DType::I64, site.device(),
                                     Layout::dense(input_.sizes, input_.order()));
    site.fill(keys_, [&](Body& body, const Position& at) {
      const Value upper = ordered_bits(body.read(input_, at));
      if (is_wide()) return descends ? ~upper : upper;
      return apply(OpKind::ShiftLeft, (descends ? ~upper : upper).to(DType::I64), 32) |
             body.index(at[dim]);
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

  // Gives the positions of each row's elements in order.
  [[nodiscard]] Tensor sorted() const {
    if (!fits_block(kLongestSortedOnGpu)) return ranked();
    return site_.computed(DType::I32, input_.sizes, [&](Body& body, const Position& at) {
      return body.scan(Combine::Sort, body.load(keys_, at), dim_).to(DType::I32);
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
  [[nodiscard]] Tensor selected(int64_t how_many) const {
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
    return site_.computed(DType::I32, with(input_.sizes, dim_, how_many),
                          [&](Body& body, const Position& at) {
                            Value key = body.load(found[0], with(at, dim_, 0));
                            for (int64_t pass = 1; pass < how_many; ++pass)
                              key = select(body.is_nonnegative(at[dim_] - pass),
                                           body.load(found[pass], with(at, dim_, 0)), key);
                            return key.to(DType::I32);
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

 private:
  // Such keys have no room for positions.
  [[nodiscard]] bool is_wide() const { return size_of(input_.dtype) == 8; }

  // NaN is the largest, and the two zeros are equal.
  static Value ordered_bits(Value x) {
    const DType type = size_of(x.dtype()) == 8 ? DType::I64 : DType::I32;
    if (!is_float(x.dtype())) return x.to(type);
    const Value size = bitcast(abs(x), type);
    return select(is_nan(x), x.body->constant(highest_of(type), type), select(x < 0, -size, size));
  }

  const Site& site_;
  Tensor input_;
  int dim_;
  Tensor keys_;
};

// `arg` is the index of the dimension, which the direction follows.
Rule sort(int arg) {
  return [arg](const Site& site) {
    const Keys keys(site, site.dim(arg, site.tensor(0).rank()), site.flag(arg + 1));
    // A later call must not meet a long row with a quadratic kernel.
    decline_unless(
        (keys.is_short() || keys.fits_block(kLongestSortedOnGpu)) && keys.length().constant(),
        "its rows are long, or their length varies");
    keys.give(keys.sorted());
  };
}

void top(const Site& site) {
  // Eager takes any of equal elements, which would show all the time in a coarser type.
  decline_unless(site.tensor(0).dtype == DType::F32, "it is covered only in float32");
  const Keys keys(site, site.dim(2, site.tensor(0).rank()), site.flag(3));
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
