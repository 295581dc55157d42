// The IR's operations on scalars.
namespace fw {

template <class T>
using Register = either<is<T, boolean>, bool, either<is_half<T> || is_fp8<T>, f32, T>>;
// Signed overflow is undefined in C++ and wraps in the IR.
template <class T>
using Wrapping = either<is_real<T>, T, either<sizeof(T) == 8, u64, u32>>;

template <class T>
FW_INLINE T fill(f64 number) {
  return T(number);
}
template <class T>
FW_INLINE T highest() {
  if constexpr (is_real<T>) return T(f32_from_bits(0x7f800000u));
  return is_unsigned<T> ? T(-1) : T(~u64(0) >> (65 - 8 * sizeof(T)));
}
template <class T>
FW_INLINE T lowest() {
  if constexpr (is_real<T>) return -highest<T>();
  return is_unsigned<T> ? T(0) : T(-highest<T>() - 1);
}

#define FW_BINARY(name, Result, body) \
  template <class T>                  \
  FW_INLINE Result name(T a, T b) {   \
    return body;                      \
  }
FW_BINARY(add, T, T(Wrapping<T>(a) + Wrapping<T>(b)))
FW_BINARY(sub, T, T(Wrapping<T>(a) - Wrapping<T>(b)))
FW_BINARY(mul, T, T(Wrapping<T>(a) * Wrapping<T>(b)))
FW_BINARY(div, T, integer_div(a, b))
FW_BINARY(rem, T, integer_rem(a, b))
FW_BINARY(pow, T, integer_pow(a, b))
FW_BINARY(min, T, a < b || a != a ? a : b)
FW_BINARY(max, T, a > b || a != a ? a : b)
FW_BINARY(bit_and, T, T(a& b))
FW_BINARY(bit_or, T, T(a | b))
FW_BINARY(bit_xor, T, T(a ^ b))
FW_BINARY(shift_left, T, u64(b) < 8 * sizeof(T) ? T(Wrapping<T>(a) << b) : T(0))
FW_BINARY(shift_right, T, u64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < T(0) ? -1 : 0))
FW_BINARY(eq, bool, a == b)
FW_BINARY(ne, bool, a != b)
FW_BINARY(lt, bool, a < b)
FW_BINARY(le, bool, a <= b)

template <class T>
FW_INLINE T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}
template <class T>
FW_INLINE T neg(T x) {
  return T(-Wrapping<T>(x));
}
template <class T>
FW_INLINE T abs(T x) {
  return x < T(0) ? neg(x) : x;
}
template <class T>
FW_INLINE T bit_not(T x) {
  return T(~x);
}
// Logical forms stay in predicate registers.
FW_INLINE bool bit_not(bool x) { return !x; }
FW_INLINE bool bit_and(bool a, bool b) { return a && b; }
FW_INLINE bool bit_or(bool a, bool b) { return a || b; }

#define FW_REAL1(name, function)                                \
  FW_INLINE f32 name(f32 x) { return FW_LIBM(function##f)(x); } \
  FW_INLINE f64 name(f64 x) { return FW_LIBM(function)(x); }
#define FW_REAL2(name, function)                                          \
  FW_INLINE f32 name(f32 a, f32 b) { return FW_LIBM(function##f)(a, b); } \
  FW_INLINE f64 name(f64 a, f64 b) { return FW_LIBM(function)(a, b); }
#define FW_SAME(name) FW_REAL1(name, name)
// clang-format off
FW_REAL1(abs, fabs) FW_REAL1(round, rint)
FW_SAME(floor) FW_SAME(ceil) FW_SAME(trunc) FW_SAME(sqrt)
FW_SAME(exp) FW_SAME(exp2) FW_SAME(expm1) FW_SAME(log) FW_SAME(log2) FW_SAME(log10) FW_SAME(log1p)
FW_SAME(sin) FW_SAME(cos) FW_SAME(tan) FW_SAME(asin) FW_SAME(acos) FW_SAME(atan)
FW_SAME(sinh) FW_SAME(cosh) FW_SAME(tanh) FW_SAME(asinh) FW_SAME(acosh) FW_SAME(atanh)
FW_SAME(erf) FW_SAME(erfc) FW_SAME(lgamma)
FW_REAL2(rem, fmod) FW_REAL2(pow, pow) FW_REAL2(atan2, atan2) FW_REAL2(copysign, copysign)
FW_INLINE f32 fma(f32 a, f32 b, f32 c) { return FW_LIBM(fmaf)(a, b, c); }
// clang-format on
FW_INLINE f64 fma(f64 a, f64 b, f64 c) { return FW_LIBM(fma)(a, b, c); }
FW_INLINE f64 rough_reciprocal(f64 x) { return 1 / x; }

// Divides by numbers of at least 1, and rounds correctly. The compiler's own division has a branch
// for each element, which keeps them from overlapping.
template <int N>
FW_INLINE void divide_by_large(f32 (&quotients)[N], const f32 (&a)[N], const f32 (&b)[N]) {
  bool are_ordinary = true;
  FW_ELEMENTS(N) {
    const f32 rough = rough_reciprocal(b[e]);
    const f32 reciprocal = fma(rough, fma(-b[e], rough, 1.0f), rough);
    const f32 first = a[e] * reciprocal;
    quotients[e] = fma(reciprocal, fma(-b[e], first, a[e]), first);
    are_ordinary &= abs(quotients[e]) >= 0x1p-100f;  // An infinity has turned into a NaN.
  }
  if (!are_ordinary) FW_ELEMENTS(N) quotients[e] = a[e] / b[e];
}

// Gives the first or the second of two 8-bit floats. The compiler converts a pair only once.
template <class S>
FW_INLINE f32 widen_fp8(u16 pair, int which = 0) {
  if constexpr (kConvertsFp8) {
    return widen_f16(u16(widen_fp8_pair<S>(pair) >> 16 * which));
  } else {
    return from_fp8<S>(u32(pair >> 8 * which & 0xff));
  }
}

template <class S>
FW_INLINE u16 pack_fp8(f32 low, f32 high) {
  if constexpr (kConvertsFp8) {
    // These bits give a NaN its sign back, and turn the largest e5m2 into an infinity.
    const auto sign = [](f32 x) { return bits_of(x) >> 24 & 0x80; };
    const auto overflows = [](f32 x) { return u32(is<S, e5m2> && abs(x) >= 61440); };
    return u16((saturate_to_fp8_pair<S>(low, high) | sign(low) | sign(high) << 8) + overflows(low) +
               (overflows(high) << 8));
  } else {
    return u16(to_fp8<S>(low) | to_fp8<S>(high) << 8);
  }
}

template <class To, class From>
FW_INLINE Register<To> cast(Register<From> x) {
  if constexpr (is_half<To> && (is<From, i8> || is<From, u8>)) {
    // This is exact, and an addition has several times the throughput of a conversion.
    return f32_from_bits(0x4b400000u + u32(i32(x))) - 0x1.8p23f;
  } else if constexpr (is_half<To> && is_fp8<From>) {
    return x;
  } else if constexpr (is<To, bf16>) {
    return f32_from_bits(pack_bf16(0, f32(x)));  // One instruction: the low half comes out zero.
  } else if constexpr (is<To, f16>) {
    return widen_f16(u16(pack_f16(f32(x), 0)));
  } else if constexpr (is_fp8<To>) {
    return widen_fp8<To>(pack_fp8<To>(f32(x), 0));
  } else if constexpr (sizeof(To) < 4 && !is<To, boolean> && is_real<Register<From>>) {
    return To(i64(x));
  } else {
    return Register<To>(x);
  }
}

template <class To, class From>
FW_INLINE To bitcast(From x) {
  if constexpr (is_real<From>) {
    return To(bits_of(x));
  } else if constexpr (is<To, f32>) {
    return f32_from_bits(u32(x));
  } else if constexpr (is<To, f64>) {
    return f64_from_bits(u64(x));
  } else {
    return To(x);
  }
}

template <class T>
FW_INLINE T check_index(T position, i64 size, bool is_active, const char* message) {
  const bool is_inside = u64(position) < u64(size);
  if (is_active && !is_inside) raise(message);
  return is_inside ? position : 0;
}

// One block of Philox 4x32-10.
struct RandomBlock {
  u32 word[4];

  FW_INLINE RandomBlock(i64 seed, i64 block) : word{u32(block), u32(block >> 32), 0, 0} {
    FW_UNROLL for (u32 round = 0; round < 10; ++round) {
      const u64 first = u64(0xD2511F53u) * word[0];
      const u64 second = u64(0xCD9E8D57u) * word[2];
      word[0] = u32(second >> 32) ^ word[1] ^ (u32(seed) + round * 0x9E3779B9u);
      word[2] = u32(first >> 32) ^ word[3] ^ (u32(seed >> 32) + round * 0xBB67AE85u);
      word[1] = u32(second);
      word[3] = u32(first);
    }
  }
  template <int Bits>
  FW_INLINE i32 element(u32 place) const {
    const u32 which = Bits == 16 ? place / 2 : place;
    const u32 bits =
        which < 2 ? (which == 0 ? word[0] : word[1]) : (which == 2 ? word[2] : word[3]);
    return i32(Bits == 16 ? bits >> (place % 2 * 16) & 0xffffu : bits >> 8);
  }
};

}  // namespace fw
