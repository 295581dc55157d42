// Conversions between the IR's types. A narrow float is rounded to nearest even.
namespace fw {

template <class V>
FW_INLINE V rounded_to_bf16(V x) {
  const auto bits = bitcast<u32>(x);
  return V((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);
}

// These two hold a half as bits in the low end of a u32.
template <class V>
FW_INLINE auto to_f16_by_arithmetic(V x) {
  using Bits = vec<u32, lanes_of<V>>;
  const Bits size = bitcast<u32>(abs(x));
  // Adding 0.5 leaves a subnormal half's digits at the end of the float, rounded by the hardware.
  const Bits subnormal = bitcast<u32>(abs(x) + 0.5f) - 0x3f000000u;
  const Bits normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
  const Bits special = x != x ? fill<Bits>(0x7e00) : fill<Bits>(0x7c00);
  return (size >= 0x47800000u  ? special
          : size < 0x38800000u ? subnormal
                               : normal) |
         (bitcast<u32>(x) >> 16 & 0x8000u);
}
template <class Bits>
FW_INLINE auto from_f16_by_arithmetic(Bits bits) {
  const Bits size = bits & 0x7fffu;
  const Bits subnormal = bitcast<u32>(convert<f32>(bitcast<i32>(size)) * 0x1p-24f);
  const Bits normal =
      (size << 13) + (size >= 0x7c00u ? fill<Bits>(0x70000000) : fill<Bits>(0x38000000));
  return bitcast<f32>((size < 0x400u ? subnormal : normal) | (bits & 0x8000u) << 16);
}

// The type in which N halves are passed to asm: not all compilers take an 8-byte vector.
template <int N>
using Halves = either<N == 4, f64, vec<u16, N>>;

template <class V>
FW_INLINE vec<u16, lanes_of<V>> to_f16(V x) {
#if defined(__F16C__) || defined(__aarch64__)
  if constexpr (lanes_of<V> >= 4) {
    Halves<lanes_of<V>> halves;
#ifdef __F16C__
    asm("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(x));
#else
    asm("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(x));
#endif
    return __builtin_bit_cast(vec<u16, lanes_of<V>>, halves);
  }
#endif
  return convert<u16>(to_f16_by_arithmetic(x));
}
template <class Bits>
FW_INLINE vec<f32, lanes_of<Bits>> from_f16(Bits bits) {
#if defined(__F16C__) || defined(__aarch64__)
  if constexpr (lanes_of<Bits> >= 4) {
    const auto halves = __builtin_bit_cast(Halves<lanes_of<Bits>>, bits);
    vec<f32, lanes_of<Bits>> x;
#ifdef __F16C__
    asm("vcvtph2ps %1, %0" : "=v"(x) : "v"(halves));
#else
    asm("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(halves));
#endif
    return x;
  }
#endif
  return from_f16_by_arithmetic(convert<u32>(bits));
}

template <class To, class From, class V>
FW_INLINE vec<Register<To>, lanes_of<V>> cast(V x) {
  if constexpr (is<From, boolean>) {
    return convert<Register<To>>(-x);
  } else if constexpr (is<To, boolean>) {
    return ne(x, V{});
  } else if constexpr (is<To, bf16>) {
    return rounded_to_bf16(convert<f32>(x));
  } else if constexpr (is<To, f16>) {
    return from_f16(to_f16(convert<f32>(x)));
  } else if constexpr (is_fp8<To>) {
    return from_fp8<To>(to_fp8<To>(convert<f32>(x)));
  } else {
    return convert<To>(x);
  }
}

}  // namespace fw
