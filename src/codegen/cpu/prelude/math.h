// Functions of floats. The common ones for f32, and exp for f64, are vector code within 3 units in
// the last place; the rest call the C library for each lane. f32's polynomials are minimax fits.
namespace fw {

#define FW_PER_ELEMENT(function, ...)              \
  by_element<V>(lanes_of<V>, [&](int e) {          \
    if constexpr (is<Element<V>, f32>) {           \
      return __builtin_##function##f(__VA_ARGS__); \
    } else {                                       \
      return __builtin_##function(__VA_ARGS__);    \
    }                                              \
  })

// FW_INSTRUCTION returns from the function if one instruction does the job for a V.
#if defined(__AVX2__) && defined(__FMA__)
#define FW_INSTRUCTION(x86, neon, ...)                    \
  if constexpr (sizeof(V) >= 16 && is<Element<V>, f32>) { \
    asm(x86("s") : "+v"(x) : __VA_ARGS__);                \
    return x;                                             \
  } else if constexpr (sizeof(V) >= 16) {                 \
    asm(x86("d") : "+v"(x) : __VA_ARGS__);                \
    return x;                                             \
  }
#define FW_INPUT "v"
#elif defined(__aarch64__)
#define FW_INSTRUCTION(x86, neon, ...)                    \
  if constexpr (sizeof(V) == 16 && is<Element<V>, f32>) { \
    asm(neon(".4s") : "+w"(x) : __VA_ARGS__);             \
    return x;                                             \
  } else if constexpr (sizeof(V) == 16) {                 \
    asm(neon(".2d") : "+w"(x) : __VA_ARGS__);             \
    return x;                                             \
  }
#define FW_INPUT "w"
#else
#define FW_INSTRUCTION(x86, neon, ...)
#endif

#ifdef __AVX512VL__
#define FW_X86_ROUND(type) "vrndscalep" type " %1, %0, %0"
#else
#define FW_X86_ROUND(type) "vroundp" type " %1, %0, %0"
#endif
#define FW_X86_FMA(type) "vfmadd231p" type " %2, %1, %0"
#define FW_X86_SQRT(type) "vsqrtp" type " %0, %0"
#define FW_NEON_FMA(type) "fmla %0" type ", %1" type ", %2" type
#define FW_NEON_SQRT(type) "fsqrt %0" type ", %0" type
#define FW_NEON_ROUND(type) "frintn %0" type ", %0" type
#define FW_NEON_FLOOR(type) "frintm %0" type ", %0" type
#define FW_NEON_CEIL(type) "frintp %0" type ", %0" type
#define FW_NEON_TRUNC(type) "frintz %0" type ", %0" type

template <class V>
FW_INLINE V fma(V a, V b, V x) {
  // With these, the compiler can choose the form that spares a copy or a load.
#if defined(__FMA__) && __has_builtin(__builtin_ia32_vfmaddps256)
  if constexpr (is<V, vec<f32, 8>>) return __builtin_ia32_vfmaddps256(a, b, x);
#endif
#if defined(__AVX512F__) && __has_builtin(__builtin_ia32_vfmaddps512_mask)
  if constexpr (is<V, vec<f32, 16>>) return __builtin_ia32_vfmaddps512_mask(a, b, x, -1, 4);
#endif
  FW_INSTRUCTION(FW_X86_FMA, FW_NEON_FMA, FW_INPUT(a), FW_INPUT(b))
  return FW_PER_ELEMENT(fma, a[e], b[e], x[e]);
}

#define FW_HARDWARE(name, function, x86, neon, mode) \
  template <class V>                                 \
  FW_INLINE V name(V x) {                            \
    FW_INSTRUCTION(x86, neon, "i"(mode))             \
    return FW_PER_ELEMENT(function, x[e]);           \
  }
FW_HARDWARE(sqrt, sqrt, FW_X86_SQRT, FW_NEON_SQRT, 0)
FW_HARDWARE(round, rint, FW_X86_ROUND, FW_NEON_ROUND, 8)
FW_HARDWARE(floor, floor, FW_X86_ROUND, FW_NEON_FLOOR, 9)
FW_HARDWARE(ceil, ceil, FW_X86_ROUND, FW_NEON_CEIL, 10)
FW_HARDWARE(trunc, trunc, FW_X86_ROUND, FW_NEON_TRUNC, 11)

template <class V>
FW_INLINE V rough_reciprocal(V x) {
  return 1 / x;
}
template <class V>
FW_INLINE V rsqrt(V x) {
  return 1 / sqrt(x);
}

// Takes the coefficients from the constant term up.
template <class V, class... Higher>
FW_INLINE V polynomial(V x, Element<V> lowest_term, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return fill<V>(lowest_term);
  } else {
    return fma(polynomial(x, higher...), x, fill<V>(lowest_term));
  }
}

constexpr f32 kLog2OfE = 0x1.715476p+0f;
constexpr f32 kLn2 = 0x1.62e43p-1f;
constexpr f32 kLn2Rest = -0x1.05c61p-29f;
constexpr f32 kRounder = 0x1.8p23f;  // Adding it rounds to an integer, faster than round() does.

template <class I>
FW_INLINE auto two_to(I exponent) {
  return bitcast<f32>((exponent + 127) << 23);
}
// Needs |r| <= ln(2) / 2. Pairs of terms are computed side by side, which shortens the latency.
template <class V>
FW_INLINE V expm1_near_zero(V r) {
  const V square = r * r;
  const V higher = fma(square, polynomial(r, 0.00139411399f, 0.000199137401f),
                       polynomial(r, 0.0416663513f, 0.00833327416f));
  return fma(square, fma(square, higher, polynomial(r, 0.5f, 0.166666672f)), r);
}
template <class V>
FW_INLINE V minus_multiple_of_ln2(V x, V n) {
  return fma(n, fill<V>(-kLn2Rest), fma(n, fill<V>(-kLn2), x));
}
// Gives exp(r) * 2^n, in two steps so that it overflows and underflows gradually.
template <class V>
FW_INLINE V scaled_exp(V r, V n) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) {
    V x = expm1_near_zero(r) + 1.0f;
    asm("vscalefps %1, %0, %0" : "+v"(x) : "v"(n));
    return x;
  }
#endif
  const auto exponent = convert<i32>(n);
  const V half = two_to(exponent >> 1);
  return fma(expm1_near_zero(r), half, half) * two_to(exponent - (exponent >> 1));
}

// Arguments that underflow are replaced first: subnormal arithmetic is slow on many processors.
template <class V>
FW_INLINE V exp_f32(V x) {
  const auto nearest_power = [](V y) {
    return fma(y, fill<V>(kLog2OfE), fill<V>(kRounder)) - kRounder;
  };
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) {  // Here a mask does that.
    const V inside = less_of(fill<V>(89), x);
    const V n = nearest_power(inside);
    V result = expm1_near_zero(minus_multiple_of_ln2(inside, n)) + 1.0f;
    u16 counts;
    asm("vcmpnltps %2, %1, %0" : "=Yk"(counts) : "v"(x), "v"(fill<V>(-104)));
    asm("vscalefps %1, %0, %0%{%2%}%{z%}" : "+v"(result) : "v"(n), "Yk"(counts));
    return result;
  }
#endif
#if defined(__AVX2__) && __has_builtin(__builtin_ia32_movmskps256)
  // Where every result is a normal number, fewer instructions give the same bits.
  if constexpr (sizeof(V) == 32) {
    if (__builtin_expect(__builtin_ia32_movmskps256(V(abs(x) < 87.0f)) == 0xff, 1)) {
      const V biased = fma(x, fill<V>(kLog2OfE), fill<V>(kRounder + 127));
      const V power = V(bitcast<u32>(biased) << 23);
      const V r = minus_multiple_of_ln2(x, biased - (kRounder + 127));
      return fma(expm1_near_zero(r), power, power);
    }
  }
#endif
  const auto counts = ~(x < -104.0f);
  const V inside = V(bitcast<i32>(less_of(fill<V>(89), x)) & counts);
  const V n = nearest_power(inside);
  return V(bitcast<i32>(scaled_exp(minus_multiple_of_ln2(inside, n), n)) & counts);
}
// Uses Taylor's series, whose 14 terms suffice for |r| <= ln(2) / 2.
template <class V>
FW_INLINE V exp_f64(V x) {
  const V inside = x < -746.0 ? V{} : x > 710.0 ? fill<V>(710) : x;
  const V n = round(inside * 0x1.71547652b82fep+0);
  const V r =
      fma(n, fill<V>(-0x1.abc9e3b39803fp-56), fma(n, fill<V>(-0x1.62e42fefa39efp-1), inside));
  const V series =
      polynomial(r, 1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
                 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800);
  // Adding 2^52 leaves a whole number in the lowest bits. AVX2 has no such conversion.
  const auto power = [](V whole) { return V(bitcast<u64>(whole + (0x1p52 + 1023)) << 52); };
  const V half = floor(n * 0.5);
  return x < -746.0 ? V{} : series * power(half) * power(n - half);
}
template <class V>
FW_INLINE V exp(V x) {
  if constexpr (is<Element<V>, f32>) {
    return exp_f32(x);
  } else {
    return exp_f64(x);
  }
}
template <class V>
FW_INLINE V exp2_f32(V x) {
  const V inside = x < -151.0f ? V{} : x > 129.0f ? fill<V>(129) : x;
  return x < -151.0f ? V{} : scaled_exp((inside - round(inside)) * kLn2, round(inside));
}
template <class V>
FW_INLINE V expm1_f32(V x) {
  const V inside = x < -20.0f ? fill<V>(-20) : x > 89.0f ? fill<V>(89) : x;
  const V n = round(inside * kLog2OfE);
  const V half_scale = two_to(convert<i32>(n) - 1);
  const V half =
      fma(half_scale, expm1_near_zero(minus_multiple_of_ln2(inside, n)), half_scale - 0.5f);
  return abs(x) < 0x1p-25f ? x : half + half;
}
template <class V>
FW_INLINE V tanh_f32(V x) {
  const V rise = expm1_f32(abs(x) > 10.0f ? fill<V>(20) : abs(x + x));
  return copysign(rise / (rise + 2.0f), x);
}

// x = 2^exponent * m with m near 1; `finish` gets the exponent and log(m).
template <class V, class Finish>
FW_INLINE V logarithm(V x, Finish finish) {
  const auto is_subnormal = x < 0x1p-126f;
  const auto bits = bitcast<i32>(is_subnormal ? x * 0x1p24f : x);
  const auto exponent = (bits - 0x3f3504f3) >> 23;
  const V f = bitcast<f32>(bits - (exponent << 23)) - 1.0f;
  const V tail = polynomial(f, -0.5f, 0.333333164f, -0.250008106f, 0.200022802f, -0.166245207f,
                            0.141813099f, -0.131292373f, 0.128809616f, -0.0785731077f);
  const V result = finish(convert<f32>(exponent - (is_subnormal & 24)), fma(f * f, tail, f));
  const V special = x == 0.0f ? lowest<V>() : x < 0.0f ? fill<V>(__builtin_nanf("")) : x;
  return x > 0.0f ? (x < highest<V>() ? result : x) : special;
}
template <class V>
FW_INLINE V log_f32(V x) {
  return logarithm(
      x, [](V n, V rest) { return fma(n, fill<V>(kLn2), fma(n, fill<V>(kLn2Rest), rest)); });
}
template <class V>
FW_INLINE V log2_f32(V x) {
  return logarithm(x, [](V n, V rest) { return fma(rest, fill<V>(kLog2OfE), n); });
}
template <class V>
FW_INLINE V log1p_f32(V x) {
  const V sum = x + 1.0f;
  const V lost = (x - (sum - 1.0f)) / sum;
  return sum == 1.0f ? x : log_f32(sum) + (lost == lost ? lost : V{});
}

template <class V>
FW_INLINE V erf_f32(V x) {
  const V size = abs(x) > 4.0f ? fill<V>(4) : abs(x);
  const V near = fma(size,
                     polynomial(size * size, 0.128379166f, -0.37612626f, 0.112836003f,
                                -0.0268544443f, 0.00518953521f, -0.000802084105f, 7.8891193e-05f),
                     size);
  const V log_erfc =
      fma(size,
          polynomial(size, -0.128697157f, -0.634958327f, -0.106549107f, 0.0240255091f,
                     -0.00376466033f, 0.000352332165f, -1.41338387e-05f),
          -size);
  const V n = round(log_erfc * kLog2OfE);
  const V erfc =
      (expm1_near_zero(minus_multiple_of_ln2(log_erfc, n)) + 1.0f) * two_to(convert<i32>(n));
  return copysign(size < 1.0f ? near : 1.0f - erfc, x);
}

// sin(x + turns * pi / 2). With pi / 2 in three terms, x reduces accurately up to kLargestReduced.
constexpr f32 kLargestReduced = 1e5f;
template <class V>
FW_INLINE V shifted_sine(V x, int turns) {
  const V n = round(x * 0x1.45f306p-1f);
  const V r = fma(n, fill<V>(0x1.ee59dap-50f),
                  fma(n, fill<V>(0x1.777a5cp-25f), fma(n, fill<V>(-0x1.921fb6p+0f), x)));
  const V s = r * r;
  const V sine = fma(
      r * s, polynomial(s, -0.166666672f, 0.00833332911f, -0.000198392518f, 2.71751924e-06f), r);
  const V cosine = polynomial(s, 1.0f, -0.5f, 0.0416666195f, -0.00138866727f, 2.4381754e-05f);
  const auto quadrant = convert<i32>(n) + turns;
  const V size = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -size : size;
}
template <class V>
FW_INLINE V sin_f32(V x) {
  const V near = x == 0.0f ? x : shifted_sine(x, 0);
  return any(abs(x) > kLargestReduced)
             ? (abs(x) > kLargestReduced ? FW_PER_ELEMENT(sin, x[e]) : near)
             : near;
}
template <class V>
FW_INLINE V cos_f32(V x) {
  const V near = shifted_sine(x, 1);
  return any(abs(x) > kLargestReduced)
             ? (abs(x) > kLargestReduced ? FW_PER_ELEMENT(cos, x[e]) : near)
             : near;
}

#define FW_OURS(name)                    \
  template <class V>                     \
  FW_INLINE V name(V x) {                \
    if constexpr (is<Element<V>, f32>) { \
      return name##_f32(x);              \
    } else {                             \
      return FW_PER_ELEMENT(name, x[e]); \
    }                                    \
  }
#define FW_LIBM(name)                  \
  template <class V>                   \
  FW_INLINE V name(V x) {              \
    return FW_PER_ELEMENT(name, x[e]); \
  }
#define FW_LIBM_OR_INTEGER(name, function)                                                  \
  template <class V>                                                                        \
  FW_INLINE V name(V a, V b) {                                                              \
    if constexpr (is_real<Element<V>>) {                                                    \
      return FW_PER_ELEMENT(function, a[e], b[e]);                                          \
    } else {                                                                                \
      return by_element<V>(lanes_of<V>, [&](int e) { return integer_##name(a[e], b[e]); }); \
    }                                                                                       \
  }
// clang-format off
FW_OURS(exp2) FW_OURS(expm1) FW_OURS(tanh) FW_OURS(log) FW_OURS(log2) FW_OURS(log1p)
FW_OURS(erf) FW_OURS(sin) FW_OURS(cos)
FW_LIBM(log10) FW_LIBM(tan) FW_LIBM(asin) FW_LIBM(acos) FW_LIBM(atan) FW_LIBM(sinh) FW_LIBM(cosh)
FW_LIBM(asinh) FW_LIBM(acosh) FW_LIBM(atanh) FW_LIBM(erfc) FW_LIBM(lgamma)
FW_LIBM_OR_INTEGER(rem, fmod) FW_LIBM_OR_INTEGER(pow, pow)
FW_BINARY(atan2, V, FW_PER_ELEMENT(atan2, a[e], b[e]))
// clang-format on

}  // namespace fw
