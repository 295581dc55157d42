// Adds several values to an accumulator for less than each would cost alone. A batch is shown all
// of them with see(), then settles, is given them again with add(), and ends.
namespace fw {

// The terms of a sum of exponentials lose accuracy only as they lose weight, so this is enough.
FW_INLINE f32 exp_of_term(f32 x) { return rough_exp2(x * 0x1.715476p+0f); }
FW_INLINE f64 exp_of_term(f64 x) { return exp(x); }

// Gives what is subtracted from a softmax's elements: their maximum, unless that is -infinity.
template <class T>
FW_INLINE T base_for(T peak) {
  return peak == lowest<T>() ? T(0) : peak;
}
template <class T>
FW_INLINE void raise_max(Softmax<T>& state, T peak) {
  state = {peak, state.total * exp_of_term(state.peak - base_for(peak))};
}

template <class Accumulator>
struct Batch;

template <class T>
struct Batch<Softmax<T>> {
  Softmax<T>& state;
  T peak = state.peak;

  FW_INLINE void see(T x) { peak = max(peak, x); }
  FW_INLINE void settle() { raise_max(state, peak); }
  FW_INLINE void add(T x) { state.total += exp_of_term(x - base_for(peak)); }
  FW_INLINE void end() {}
};

// Sums the distances from one of the values, so that equal values have no deviation at all.
template <class T>
struct Batch<Welford<T>> {
  Welford<T>& state;
  T pivot = 0, count = 0, sum = 0, squares = 0;

  FW_INLINE void see(T x) { pivot = x, count += 1; }
  FW_INLINE void settle() {}
  FW_INLINE void add(T x) { sum += x - pivot, squares = fma(x - pivot, x - pivot, squares); }
  FW_INLINE void end() {
    const T offset = sum * rough_reciprocal(max(count, T(1)));
    if (count > 0) state.merge({count, pivot + offset, fma(-sum, offset, squares)});
  }
};

}  // namespace fw
