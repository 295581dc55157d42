#pragma once

#include "lower/helpers/scatter.h"

namespace fw {

// Ranking compares all pairs of a row, and beats eager's sort up to these lengths.
inline constexpr int64_t kLongestRankedOnCpu = 256;
inline constexpr int64_t kLongestRankedOnGpu = 32;
// A block sorts contiguous rows up to this length.
inline constexpr int64_t kLongestSortedOnGpu = 4096;

// The rows of a tensor as distinct integers, which rise in the order that is wanted. The upper
// half of each stands for its element, and the lower half is its position, so ties keep their
// order.
class SortKeys {
 public:
  // `lower_half` may give another one. If that is negative, the element goes last.
  SortKeys(const Site& site, Tensor input, int dim, bool descends,
           const Site::Element& lower_half = {})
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

}  // namespace fw
