// Roots, exponentials, logarithms and sines of floats, as vector code within 3 units in the last
// place. f32's polynomials are minimax fits, and f64's are Taylor's series.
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

template <class V>
constexpr bool is_single = is<Element<V>, f32>;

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
constexpr f64 kWideLog2OfE = 0x1.71547652b82fep+0;
constexpr f64 kWideLn2 = 0x1.62e42fefa39efp-1;
constexpr f64 kWideLn2Rest = 0x1.abc9e3b39803fp-56;

// Adding 2^52 leaves a whole number in the lowest bits. AVX2 has no such conversion.
template <class V>
FW_INLINE V wide_two_to(V whole) {
  return V(bitcast<u64>(whole + (0x1p52 + 1023)) << 52);
}
// Needs |r| <= ln(2) / 2.
template <class V>
FW_INLINE V wide_expm1_near_zero(V r) {
  const V higher =
      polynomial(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
                 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800);
  return fma(r * r, higher, r);
}
template <class V>
FW_INLINE V wide_minus_multiple_of_ln2(V x, V n) {
  return fma(n, fill<V>(-kWideLn2Rest), fma(n, fill<V>(-kWideLn2), x));
}
template <class V>
FW_INLINE V wide_scaled_exp(V r, V n) {
  const V half = floor(n * 0.5);
  return (wide_expm1_near_zero(r) + 1.0) * wide_two_to(half) * wide_two_to(n - half);
}
template <class V>
FW_INLINE V exp_f64(V x) {
  const V inside = x < -746.0 ? V{} : x > 710.0 ? fill<V>(710) : x;
  const V n = round(inside * kWideLog2OfE);
  return x < -746.0 ? V{} : wide_scaled_exp(wide_minus_multiple_of_ln2(inside, n), n);
}
template <class V>
FW_INLINE V exp2_f64(V x) {
  const V inside = x < -1076.0 ? V{} : x > 1025.0 ? fill<V>(1025) : x;
  return x < -1076.0 ? V{} : wide_scaled_exp((inside - round(inside)) * kWideLn2, round(inside));
}
template <class V>
FW_INLINE V expm1_f64(V x) {
  const V inside = x < -40.0 ? fill<V>(-40) : x > 710.0 ? fill<V>(710) : x;
  const V n = round(inside * kWideLog2OfE);
  const V half_scale = wide_two_to(n - 1.0);
  const V half = fma(half_scale, wide_expm1_near_zero(wide_minus_multiple_of_ln2(inside, n)),
                     half_scale - 0.5);
  return abs(x) < 0x1p-54 ? x : half + half;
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
#define FW_BY_TYPE(name)          \
  template <class V>              \
  FW_INLINE V name(V x) {         \
    if constexpr (is_single<V>) { \
      return name##_f32(x);       \
    } else {                      \
      return name##_f64(x);       \
    }                             \
  }
// clang-format off
FW_BY_TYPE(exp) FW_BY_TYPE(exp2) FW_BY_TYPE(expm1)
    // clang-format on

    // x = 2^exponent * m with m near 1; `finish` gets the exponent and log(m).
    template <class V, class Finish>
    FW_INLINE V logarithm(V x, Finish finish) {
  V result;
  if constexpr (is_single<V>) {
    const auto is_subnormal = x < 0x1p-126f;
    const auto bits = bitcast<i32>(is_subnormal ? x * 0x1p24f : x);
    const auto exponent = sub(bits, fill<Mask<V>>(0x3f3504f3)) >> 23;
    const V f = bitcast<f32>(sub(bits, exponent << 23)) - 1.0f;
    const V tail = polynomial(f, -0.5f, 0.333333164f, -0.250008106f, 0.200022802f, -0.166245207f,
                              0.141813099f, -0.131292373f, 0.128809616f, -0.0785731077f);
    result = finish(convert<f32>(exponent - (is_subnormal & 24)), fma(f * f, tail, f));
  } else {
    constexpr u64 kRootOfHalf = 0x3fe6a09e667f3bcd;
    const auto is_subnormal = x < 0x1p-1022;
    const auto bits =
        bitcast<u64>(is_subnormal ? x * 0x1p54 : x) + ((u64(1023) << 52) - kRootOfHalf);
    const V exponent = V(bits >> 52 | u64(1023 + 52) << 52) - (0x1p52 + 1023);
    const V f = V((bits & ((u64(1) << 52) - 1)) + kRootOfHalf) - 1.0;
    // log(1 + f) = 2 * atanh(s), and 2 * s = f - f * s.
    const V s = f / (f + 2.0);
    const V tail = s * s *
                   polynomial(s * s, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13,
                              2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21);
    result = finish(is_subnormal ? exponent - 54.0 : exponent, fma(s, tail - f, f));
  }
  const V special = x == 0 ? lowest<V>() : x < 0 ? fill<V>(__builtin_nanf("")) : x;
  return x > 0 ? (x < highest<V>() ? result : x) : special;
}
template <class V>
FW_INLINE V log(V x) {
  return logarithm(x, [](V n, V rest) {
    return fma(n, fill<V>(kWideLn2), fma(n, fill<V>(is_single<V> ? kLn2Rest : kWideLn2Rest), rest));
  });
}
template <class V>
FW_INLINE V log2(V x) {
  return logarithm(x, [](V n, V rest) { return fma(rest, fill<V>(kWideLog2OfE), n); });
}
template <class V>
FW_INLINE V log10(V x) {
  constexpr f64 kOfTwo = 0x1.34413509f79ffp-2;
  constexpr f64 kOfTwoRest = is_single<V> ? kOfTwo - f32(kOfTwo) : -0x1.9dc1da994fd21p-59;
  return logarithm(x, [](V n, V rest) {
    return fma(n, fill<V>(kOfTwo),
               fma(rest, fill<V>(0x1.bcb7b1526e50ep-2), n * fill<V>(kOfTwoRest)));
  });
}
template <class V>
FW_INLINE V log1p(V x) {
  const V sum = x + 1;
  const V lost = (x - (sum - 1)) / sum;
  return sum == 1 ? x : log(sum) + (lost == lost ? lost : V{});
}

// sin(x + turns * pi / 2). With pi / 2 in three terms, x reduces accurately up to kLargestReduced.
constexpr f32 kLargestReduced = 1e5f;
template <class V>
FW_INLINE V shifted_sine(V x, int turns) {
  const V n = round(x * fill<V>(0x1.45f306dc9c883p-1));
  const auto reduced = [&](f64 first, f64 second, f64 third) {
    return fma(n, fill<V>(third), fma(n, fill<V>(second), fma(n, fill<V>(first), x)));
  };
  V sine;
  V cosine;
  if constexpr (is_single<V>) {
    const V r = reduced(-0x1.921fb6p+0, 0x1.777a5cp-25, 0x1.ee59dap-50);
    const V s = r * r;
    sine = fma(r * s,
               polynomial(s, -0.166666672f, 0.00833332911f, -0.000198392518f, 2.71751924e-06f), r);
    cosine = polynomial(s, 1.0f, -0.5f, 0.0416666195f, -0.00138866727f, 2.4381754e-05f);
  } else {
    const V r = reduced(-0x1.921fb54442d18p+0, -0x1.1a62633145c07p-54, 0x1.f1976b7ed8fbcp-110);
    const V s = r * r;
    sine = fma(r * s,
               polynomial(s, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800,
                          1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000),
               r);
    cosine = polynomial(s, 1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800,
                        1.0 / 479001600, -1.0 / 87178291200, 1.0 / 20922789888000);
  }
  const auto quadrant = add(convert<i32>(n), fill<Mask<V>>(turns));
  const V size = select(quadrant & 1, cosine, sine);
  return select(quadrant & 2, -size, size);
}
// The C library takes the lanes that are too large.
#define FW_PERIODIC(name, reduced)                                            \
  template <class V>                                                          \
  FW_INLINE V name(V x) {                                                     \
    const V near = reduced;                                                   \
    const auto is_far = abs(x) > kLargestReduced;                             \
    return any(is_far) ? (is_far ? FW_PER_ELEMENT(name, x[e]) : near) : near; \
  }
FW_PERIODIC(sin, x == 0 ? x : shifted_sine(x, 0))
FW_PERIODIC(cos, shifted_sine(x, 1))
FW_PERIODIC(tan, x == 0 ? x : shifted_sine(x, 0) / shifted_sine(x, 1))

}  // namespace fw
