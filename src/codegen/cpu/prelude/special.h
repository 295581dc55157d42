// The functions that are built on those of math.h, within 5 units in the last place. Their
// polynomials are Chebyshev fits. What has no vector code calls the C library for each lane.
namespace fw {

constexpr f64 kPi = 0x1.921fb54442d18p+1;

template <class V>
FW_INLINE V tanh(V x) {
  const V rise = expm1(abs(x) > 20 ? fill<V>(40) : abs(x + x));
  return copysign(rise / (rise + 2), x);
}

// Beyond this, exp(x) overflows before exp(x) / 2 does, so these two square exp(x / 2).
template <class V>
constexpr int kLargestExponent = is_single<V> ? 88 : 709;
template <class V>
FW_INLINE V sinh(V x) {
  const auto is_large = abs(x) > kLargestExponent<V>;
  const V rise = expm1(is_large ? abs(x) / 2 : abs(x));
  return copysign(is_large ? rise / 2 * rise : (rise + rise / (rise + 1)) / 2, x);
}
template <class V>
FW_INLINE V cosh(V x) {
  const auto is_large = abs(x) > kLargestExponent<V>;
  const V power = exp(is_large ? abs(x) / 2 : abs(x));
  return is_large ? power / 2 * power : (power + 1 / power) / 2;
}

// Gives log1p(rise) or, where a square in `rise` might have overflowed, log(2 * x).
template <class V>
FW_INLINE V inverse_hyperbolic(V x, V rise) {
  const auto is_large = x > 0x1p30f;
  return log1p(is_large ? x - 1 : rise) + (is_large ? fill<V>(kWideLn2) : V{});
}
template <class V>
FW_INLINE V asinh(V x) {
  const V square = x * x;
  return copysign(inverse_hyperbolic(abs(x), abs(x) + square / (1 + sqrt(square + 1))), x);
}
template <class V>
FW_INLINE V acosh(V x) {
  const V excess = x - 1;
  const V rise = excess + sqrt(fma(excess, excess, excess + excess));
  return x < 1 ? fill<V>(__builtin_nanf("")) : inverse_hyperbolic(x, rise);
}
template <class V>
FW_INLINE V atanh(V x) {
  return copysign(log1p(2 * (abs(x) / (1 - abs(x)))) / 2, x);
}

template <class V>
FW_INLINE V atan2(V y, V x) {
  const auto is_steep = abs(y) > abs(x);
  const V ratio = (is_steep ? abs(x) : abs(y)) / (is_steep ? abs(y) : abs(x));
  // Two zeros or two infinities would give NaN.
  const V t = abs(x) == abs(y) ? (x == 0 ? V{} : fill<V>(1)) : ratio;
  const V s = t * t;
  V higher;
  if constexpr (is_single<V>) {
    higher = polynomial(s, -0.333333317f, 0.199997393f, -0.142785687f, 0.110337641f, -0.0865688043f,
                        0.0625016944f, -0.035871539f, 0.0135077714f, -0.00238699732f);
  } else {
    higher = polynomial(s, -0.33333333333333331, 0.19999999999999554, -0.14285714285648404,
                        0.11111111107234799, -0.090909089695574027, 0.076923053546786552,
                        -0.066666364357776925, 0.058820749563712943, -0.052612657357094542,
                        0.04752086773576656, -0.04308119655330471, 0.038726402140426323,
                        -0.033750132001619734, 0.027567942297344678, -0.020238706986393514,
                        0.012756172907694298, -0.006575683344151699, 0.0026229778919060892,
                        -0.00075184725269738216, 0.0001368724853148122, -1.1832505417555692e-05);
  }
  const V flat = fma(t * s, higher, t);
  const V acute = is_steep ? fill<V>(kPi / 2) - flat : flat;
  return copysign(copysign(fill<V>(1), x) < 0 ? fill<V>(kPi) - acute : acute, y);
}
template <class V>
FW_INLINE V atan(V x) {
  return atan2(x, fill<V>(1));
}
template <class V>
FW_INLINE V asin(V x) {
  return atan2(x, sqrt(fma(-x, x, fill<V>(1))));
}
template <class V>
FW_INLINE V acos(V x) {
  return atan2(sqrt(fma(-x, x, fill<V>(1))), x);
}

// (1 + 2 * x) * exp(x * x) * erfc(x) stays near 1, and is smooth in (x - k) / (x + k).
template <class V>
FW_INLINE V erfc(V x) {
  constexpr int kLargest = is_single<V> ? 11 : 28;
  const V size = abs(x) > kLargest ? fill<V>(kLargest) : abs(x);
  V excess;
  if constexpr (is_single<V>) {
    excess = polynomial((size - 2) / (size + 2), 0.276978391f, -0.0927639157f, -0.166031324f,
                        0.164053594f, -0.0542054161f, -0.00804737348f, 0.00863850709f,
                        0.00128016806f, -0.00125095371f, -0.000370280981f, 2.29956845e-05f);
  } else {
    excess = polynomial((size - 4) / (size + 4), 0.2329951186255525, -0.13962111684056286,
                        0.015379652102620996, 0.068097054254734682, -0.10103906603636773,
                        0.093732834996872696, -0.066330365811154465, 0.03716751556148306,
                        -0.016197734063710445, 0.0050319697622847361, -0.00075777330913793324,
                        -0.00019925552619520982, 0.00015062210715057866, -2.4403165369627111e-05,
                        -1.1224436722701745e-05, 5.7180194304286331e-06, 3.0082269716067099e-07,
                        -8.355403600708081e-07, 6.3099318920481242e-08, 1.1579545491817747e-07,
                        -7.770852409868655e-09, -1.3870633436752771e-08, -1.8822551750393533e-09);
  }
  // The exponential would magnify the rounding of the square, and so is corrected for it.
  const V square = size * size;
  const V corrected = fma(fma(-size, size, square), excess + 1, excess);
  const V decay = exp(-square);
  const V tail =
      x == 0 ? fill<V>(1) : fma(decay, corrected, decay) / fma(size, fill<V>(2), fill<V>(1));
  return x < 0 ? 2 - tail : tail;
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
template <class V>
FW_INLINE V erf_f64(V x) {
  const V near =
      fma(x,
          polynomial(x * x, 0.12837916709551256, -0.37612638903183543, 0.11283791670945006,
                     -0.02686617064323777, 0.0052239776071164225, -0.00085483259753896918,
                     0.00012055294904839707, -1.4924736907419661e-05, 1.6447424703317362e-06,
                     -1.6208483801871705e-07, 1.3720064546777686e-08, -7.7958988270021425e-10),
          x);
  return abs(x) < 1 ? near : copysign(1 - erfc(abs(x)), x);
}
FW_BY_TYPE(erf)

// Applies `f` to vectors of f32 as f64, whose spare digits make up for a formula that cancels.
template <class F, int... I, class... V>
FW_INLINE auto in_halves(F f, Indices<I...>, V... x) {
  constexpr int kHalf = sizeof...(I);
  const auto low = convert<f32>(f(convert<f64>(__builtin_shufflevector(x, x, I...))...));
  const auto high = convert<f32>(f(convert<f64>(__builtin_shufflevector(x, x, (kHalf + I)...))...));
  return __builtin_shufflevector(low, high, I..., (kHalf + I)...);
}
template <class F, class V, class... More>
FW_INLINE V in_double(F f, V x, More... more) {
  if constexpr (lanes_of<V> <= 2) {
    return convert<f32>(f(convert<f64>(x), convert<f64>(more)...));
  } else {
    return in_halves(f, CountTo<lanes_of<V> / 2>(), x, more...);
  }
}

template <class V>
FW_INLINE V pow(V x, V y) {
  if constexpr (!is_real<Element<V>>) {
    return by_element<V>(lanes_of<V>, [&](int e) { return integer_pow(x[e], y[e]); });
  } else if constexpr (!is_single<V>) {
    return FW_PER_ELEMENT(pow, x[e], y[e]);
  } else {
    const V power =
        in_double([](auto base, auto times) { return exp(times * log(base)); }, abs(x), y);
    const V size = y == 0 ? fill<V>(1) : abs(x) == 1 ? fill<V>(1) : power;
    const V if_whole = trunc(y / 2) == y / 2 ? size : copysign(size, x);
    const V if_not = x < 0 ? (x > lowest<V>() ? fill<V>(__builtin_nanf("")) : size) : size;
    return trunc(y) == y ? if_whole : if_not;
  }
}

// Stirling's series, after eight steps of the recurrence and a reflection where it needs them.
template <class V>
FW_INLINE V rough_lgamma(V x) {
  const V y = x < 0 ? 1 - x : x;
  const V pairs = y * (y + 7);
  const V steps = y < 8 ? pairs * (pairs + 6) * (pairs + 10) * (pairs + 12) : fill<V>(1);
  const V z = y < 8 ? y + 8 : y;
  const V inverse = 1 / z;
  const V series = polynomial(inverse * inverse, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680,
                              1.0 / 1188, -691.0 / 360360, 1.0 / 156);
  const V shifted = fma(z - 0.5, log(z), fma(series, inverse, 0.91893853320467274 - z));
  if (!any(x < 0)) return shifted - log(abs(steps));
  const V sine = abs(shifted_sine((x - round(x)) * kPi, 0));
  const V difference = shifted - log(x < 0 ? steps * kPi / sine : abs(steps));
  return x < 0 ? -difference : difference;
}
extern "C" f64 lgamma_r(f64 x, int* sign) noexcept;
template <class V>
FW_INLINE V lgamma(V x) {
  if constexpr (is_single<V>) {
    const V rough = in_double([](auto wide) { return rough_lgamma(wide); }, x);
    return abs(x) == highest<V>() ? abs(x) : x == 1 ? V{} : x == 2 ? V{} : rough;
  } else {
    // The plain function sets a global, for which the threads would contend.
    int sign;
    return by_element<V>(lanes_of<V>, [&](int e) { return lgamma_r(x[e], &sign); });
  }
}

template <class V>
FW_INLINE V rem(V a, V b) {
  if constexpr (is_real<Element<V>>) {
    // Where the quotient is small, the fused product is exact. Rounding may have made it too large.
    const V quotient = trunc(abs(a) / abs(b));
    const V rest = fma(-quotient, abs(b), abs(a));
    const V exact = rest < 0 ? fma(1 - quotient, abs(b), abs(a)) : rest;
    if (!any(~(quotient < 0x1p22f) | (abs(b) == highest<V>()))) return copysign(exact, a);
    return FW_PER_ELEMENT(fmod, a[e], b[e]);
  } else {
    return by_element<V>(lanes_of<V>, [&](int e) { return integer_rem(a[e], b[e]); });
  }
}

}  // namespace fw
