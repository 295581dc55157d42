// The state of a reduction. T is a scalar on a GPU and a vector on a CPU.
//
// Each has start(), add(element), merge(later state) and zip(other, f), which applies f to each
// pair of fields.
namespace fw {

template <class T, class Rule>
struct Fold {
  using Step = Rule;
  T value;

  static FW_INLINE Fold start() { return {Rule::template identity<T>()}; }
  static FW_INLINE T combine(T a, T b) { return Rule::combine(a, b); }
  FW_INLINE void add(T x) { value = combine(value, x); }
  FW_INLINE void merge(const Fold& other) { add(other.value); }
  template <class F>
  FW_INLINE Fold zip(const Fold& other, F f) const {
    return {f(value, other.value)};
  }
};

#define FW_FOLD(Name, initial, step)       \
  struct Name##Rule {                      \
    template <class T>                     \
    static FW_INLINE T identity() {        \
      return initial;                      \
    }                                      \
    template <class T>                     \
    static FW_INLINE T combine(T a, T b) { \
      return step;                         \
    }                                      \
  };                                       \
  template <class T>                       \
  using Name = Fold<T, Name##Rule>;

template <class T>
FW_INLINE T log_add_exp(T a, T b) {
  const T high = max(a, b);
  return select(eq(abs(high), highest<T>()), high, high + log1p(exp(min(a, b) - high)));
}

FW_FOLD(Sum, fill<T>(0), add(a, b))
FW_FOLD(Prod, fill<T>(1), mul(a, b))
FW_FOLD(Max, lowest<T>(), max(a, b))
FW_FOLD(Min, highest<T>(), min(a, b))
FW_FOLD(LogAddExp, lowest<T>(), log_add_exp(a, b))

template <class T, class Position, bool IsMax>
struct Best {
  T value;
  Position position;

  static FW_INLINE Best start() {
    return {IsMax ? lowest<T>() : highest<T>(), highest<Position>()};
  }
  FW_INLINE void add(T x, Position at) {
    const auto is_nan = ne(x, x);
    const auto was_nan = ne(value, value);
    const auto better =
        bit_or(IsMax ? lt(value, x) : lt(x, value), bit_and(is_nan, bit_not(was_nan)));
    const auto tied = bit_or(eq(x, value), bit_and(is_nan, was_nan));
    const auto wins = bit_or(better, bit_and(tied, lt(at, position)));
    value = select(wins, x, value);
    position = select(wins, at, position);
  }
  FW_INLINE void merge(const Best& other) { add(other.value, other.position); }
  template <class F>
  FW_INLINE Best zip(const Best& other, F f) const {
    return {f(value, other.value), f(position, other.position)};
  }
};
template <class T, class Position>
using ArgMax = Best<T, Position, true>;
template <class T, class Position>
using ArgMin = Best<T, Position, false>;

template <class T>
struct Welford {
  T count, mean, deviations;

  static FW_INLINE Welford start() { return {fill<T>(0), fill<T>(0), fill<T>(0)}; }
  FW_INLINE void add(T x) {
    count = count + fill<T>(1);
    const T step = x - mean;
    mean = fma(step, rough_reciprocal(count), mean);
    deviations = fma(step, x - mean, deviations);
  }
  FW_INLINE void merge(const Welford& other) {
    const T total = count + other.count;
    const T share = other.count * rough_reciprocal(max(total, fill<T>(1)));
    const T step = other.mean - mean;
    mean = select(eq(count, fill<T>(0)), other.mean, fma(step, share, mean));
    deviations = fma(step * (count * share), step, deviations + other.deviations);
    count = total;
  }
  template <class F>
  FW_INLINE Welford zip(const Welford& other, F f) const {
    return {f(count, other.count), f(mean, other.mean), f(deviations, other.deviations)};
  }
};

// The state of an online softmax: the maximum, and the sum of exp(element - maximum).
template <class T>
struct Softmax {
  T peak, total;

  static FW_INLINE Softmax start() { return {lowest<T>(), fill<T>(0)}; }
  FW_INLINE void add(T x) { merge({x, fill<T>(1)}); }
  FW_INLINE void merge(const Softmax& other) {
    const T scale = exp(select(eq(peak, other.peak), fill<T>(0), neg(abs(peak - other.peak))));
    const auto rises = lt(peak, other.peak);
    total = fma(select(rises, total, other.total), scale, select(rises, other.total, total));
    peak = max(peak, other.peak);
  }
  template <class F>
  FW_INLINE Softmax zip(const Softmax& other, F f) const {
    return {f(peak, other.peak), f(total, other.total)};
  }
  // An infinite maximum makes the two-pass form NaN, so this form must be NaN too.
  FW_INLINE T sum() const { return total + (peak - peak); }
};

}  // namespace fw
