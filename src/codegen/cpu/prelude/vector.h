// The IR's operations on vectors. The compiler's vector types map onto AVX2, AVX-512 and NEON
// alike, and need no header. A value that is the same in every lane is a vector of one.
namespace fw {

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * N)));
};
template <class T, int N>
using vec = typename VectorOf<T, N>::type;

template <class T>
T copy_of(T);
template <class V>
using Element = decltype(copy_of(V{}[0]));
template <class V>
constexpr int lanes_of = sizeof(V) / sizeof(Element<V>);
// A bool is an i32 of all zeros or all ones.
template <class V>
using Mask = vec<i32, lanes_of<V>>;
template <class T>
using Register = either<is<T, boolean>, i32, either<is_half<T> || is_fp8<T>, f32, T>>;
template <int Size>
using Signed = either<Size == 1, i8, either<Size == 2, i16, either<Size == 4, i32, i64>>>;

template <int... I>
struct Indices {};
template <int N, int... I>
struct CountTo : CountTo<N - 1, N - 1, I...> {};
template <int... I>
struct CountTo<0, I...> : Indices<I...> {};

template <class V, int... I>
FW_INLINE V repeat(Element<V> x, Indices<I...>) {
  return V{(void(I), x)...};
}
template <class V, class Number>
FW_INLINE V fill(Number x) {
  return repeat<V>(Element<V>(x), CountTo<lanes_of<V>>());
}
template <int N, class V>
FW_INLINE vec<Element<V>, N> splat(V one) {
  return fill<vec<Element<V>, N>>(one[0]);
}
template <class V, int... I>
FW_INLINE V iota(Indices<I...>) {
  return V{I...};
}
template <class V>
FW_INLINE V ramp(idx first, idx step) {
  return fill<V>(first) + iota<V>(CountTo<lanes_of<V>>()) * Element<V>(step);
}
// Fills the first `count` lanes from `f`, and the rest with zeros.
template <class V, class F>
FW_INLINE V by_element(idx count, F f) {
  V result = {};
  for (int e = 0; e < count; ++e) result[e] = f(e);
  return result;
}

// Lane i of the result is lane Pick::at(i) of `a` followed by `b`.
template <class Pick, class V, int... I>
FW_INLINE V pick(V a, V b, Indices<I...>) {
  return __builtin_shufflevector(a, b, Pick::at(I)...);
}
template <class Pick, class V>
FW_INLINE V pick(V a, V b) {
  return pick<Pick>(a, b, CountTo<lanes_of<V>>());
}

#ifdef __AVX512BW__
constexpr int kWidestRegister = 64;
#else
constexpr int kWidestRegister = 32;
#endif

// GCC would widen each half of the vector by itself.
template <class To, class V>
FW_INLINE vec<To, lanes_of<V>> convert_by_one_step(V x) {
#ifdef __AVX2__
  using From = Element<V>;
  vec<To, lanes_of<V>> wide;
  if constexpr (sizeof wide == 2 * sizeof x && sizeof x >= 16 && sizeof wide <= kWidestRegister) {
#define FW_WIDEN(Narrow, widens_to_real, instruction)                  \
  if constexpr (is<From, Narrow> && is_real<To> == (widens_to_real)) { \
    asm(instruction " %1, %0" : "=v"(wide) : "v"(x));                  \
    return wide;                                                       \
  }
    FW_WIDEN(f32, true, "vcvtps2pd")
    FW_WIDEN(u16, false, "vpmovzxwd")
    FW_WIDEN(i16, false, "vpmovsxwd")
    FW_WIDEN(i32, false, "vpmovsxdq")
  }
#endif
  return __builtin_convertvector(x, vec<To, lanes_of<V>>);
}

// Widths change by one step at a time, because compilers do longer steps lane by lane.
template <class To, class V>
FW_INLINE vec<To, lanes_of<V>> convert(V x) {
  constexpr int kFrom = sizeof(Element<V>);
  if constexpr (sizeof(To) > 2 * kFrom) {
    return convert<To>(convert<Signed<2 * kFrom>>(x));
  } else if constexpr (is_real<To> && kFrom < 4) {
    return convert<To>(convert<i32>(x));
  } else if constexpr (is_real<Element<V>> && sizeof(To) < 4) {
    return convert<To>(convert<i32>(x));
  } else if constexpr (2 * sizeof(To) < kFrom) {
    return convert<To>(convert<Signed<kFrom / 2>>(x));
  } else {
    return convert_by_one_step<To>(x);
  }
}

FW_INLINE f32 f32_from_bits(u32 bits) { return __builtin_bit_cast(f32, bits); }
template <class To, class From = void, class V>
FW_INLINE vec<To, lanes_of<V>> bitcast(V x) {
  return (vec<To, lanes_of<V>>)x;
}

template <class V>
FW_INLINE V highest() {
  using T = Element<V>;
  if constexpr (is_real<T>) {
    return fill<V>(__builtin_inff());
  } else {
    return fill<V>(is_unsigned<T> ? ~u64(0) : ~u64(0) >> (65 - 8 * sizeof(T)));
  }
}
template <class V>
FW_INLINE V lowest() {
  if constexpr (is_real<Element<V>>) {
    return -highest<V>();
  } else {
    return ~highest<V>();
  }
}

template <class V>
FW_INLINE V select(Mask<V> condition, V yes, V no) {
  return convert<Signed<sizeof(Element<V>)>>(condition) != 0 ? yes : no;
}

// These two give `b` if either is NaN.
#ifdef __AVX__
#define FW_EXTREME(instruction)                                \
  if constexpr (sizeof(V) >= 16 && is<Element<V>, f32>) {      \
    asm(instruction " %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); \
    return a;                                                  \
  }
#else
#define FW_EXTREME(instruction)
#endif
template <class V>
FW_INLINE V less_of(V a, V b) {
  FW_EXTREME("vminps")
  return a < b ? a : b;
}
template <class V>
FW_INLINE V greater_of(V a, V b) {
  FW_EXTREME("vmaxps")
  return a > b ? a : b;
}

// Data may overflow, as in eager. An index may not, which tests/trapping-c++ checks.
#ifndef FW_WRAPS
#define FW_WRAPS
#endif
#define FW_BINARY(name, Result, body)        \
  template <class V>                         \
  FW_WRAPS FW_INLINE Result name(V a, V b) { \
    return body;                             \
  }
FW_BINARY(add, V, a + b)
FW_BINARY(sub, V, a - b)
FW_BINARY(mul, V, a* b)
FW_BINARY(bit_and, V, a& b)
FW_BINARY(bit_or, V, a | b)
FW_BINARY(bit_xor, V, a ^ b)
FW_BINARY(eq, Mask<V>, convert<i32>(a == b))
FW_BINARY(ne, Mask<V>, convert<i32>(a != b))
FW_BINARY(lt, Mask<V>, convert<i32>(a < b))
FW_BINARY(le, Mask<V>, convert<i32>(a <= b))
FW_BINARY(min, V, a != a ? a : less_of(a, b))
FW_BINARY(max, V, a != a ? a : greater_of(a, b))
FW_BINARY(div, V, by_element<V>(lanes_of<V>, [&](int e) { return integer_div(a[e], b[e]); }))

template <class V>
FW_INLINE auto is_valid_shift(V count) {
  return (count >= 0) & (count < Element<V>(8 * sizeof(Element<V>)));
}
FW_BINARY(shift_left, V, is_valid_shift(b) ? a << (is_valid_shift(b) ? b : V{}) : V{})
FW_BINARY(shift_right, V, is_valid_shift(b) ? a >> (is_valid_shift(b) ? b : V{}) : V(a < 0))

template <class V>
FW_WRAPS FW_INLINE V neg(V x) {
  return -x;
}
template <class V>
FW_INLINE V bit_not(V x) {
  return ~x;
}
template <class V>
FW_INLINE V copysign(V magnitude, V sign) {
  using Bits = Signed<sizeof(Element<V>)>;
  const auto rest = highest<vec<Bits, lanes_of<V>>>();
  return V((bitcast<Bits>(magnitude) & rest) | (bitcast<Bits>(sign) & ~rest));
}
template <class V>
FW_INLINE V abs(V x) {
  if constexpr (is_real<Element<V>>) {
    return copysign(x, V{});
  } else {
    return x < 0 ? neg(x) : x;
  }
}

template <class V>
FW_INLINE u32 sign_bits(V x) {
#ifdef __AVX512DQ__
  if constexpr (sizeof x == 64) return __builtin_ia32_cvtd2mask512(x);
#endif
#ifdef __AVX__
  if constexpr (sizeof x == 32) return __builtin_ia32_movmskps256(bitcast<f32>(x));
#endif
#ifdef __SSE__
  if constexpr (sizeof x == 16) return __builtin_ia32_movmskps(bitcast<f32>(x));
#endif
  u32 bits = 0;
  FW_UNROLL for (int e = 0; e < lanes_of<V>; ++e) bits |= x[e] & 1u << e;
  return bits;
}

template <class M>
FW_INLINE bool any(M mask) {
  return sign_bits(convert<i32>(mask)) != 0;
}
template <int N>
FW_INLINE vec<i32, N> first_elements(idx count) {
  return ramp<vec<i32, N>>(0, 1) < i32(count);
}

// The first failure is the one that eager would have raised.
template <class M>
FW_INLINE void require(M holds, M is_active, const char** failure, const char* message) {
  if (any(is_active & ~holds) && *failure == nullptr) *failure = message;
}

template <class V>
FW_INLINE Mask<V> is_below(V position, i64 size) {
  return le(V{}, position) & le(position, fill<V>(least(size - 1, highest<V>()[0])));
}
template <class V>
FW_INLINE V check_index(V position, i64 size) {
  return select(is_below(position, size), position, V{});
}
template <class V, class M>
FW_INLINE V check_index(V position, i64 size, M is_active, const char** failure,
                        const char* message) {
  require(is_below(position, size), is_active, failure, message);
  return check_index(position, size);
}

}  // namespace fw
