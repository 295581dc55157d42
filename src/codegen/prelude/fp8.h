// The 8-bit floats, as bits in the low end of a u32. Scalars and vectors share this code.
namespace fw {

template <class S>
struct Fp8 {
  static constexpr bool kHasInfinity = is<S, e5m2>;
  static constexpr u32 kFraction = kHasInfinity ? 2 : 3;
  static constexpr u32 kShift = 23 - kFraction;
  static constexpr u32 kRebias = (127u - (kHasInfinity ? 15 : 7)) << 23;
  // The last digit of this float is the format's smallest subnormal.
  static constexpr f32 kUnit = kHasInfinity ? 0x1p7f : 0x1p14f;
  static constexpr u32 kUnitBits = kHasInfinity ? 0x43000000u : 0x46800000u;
};

template <class S, class Real>
FW_INLINE auto to_fp8(Real x) {
  using F = Fp8<S>;
  const auto size = bitcast<u32>(abs(x));
  const auto subnormal = bitcast<u32>(abs(x) + F::kUnit) - F::kUnitBits;
  const auto normal =
      (size - F::kRebias + ((1u << (F::kShift - 1)) - 1) + (size >> F::kShift & 1u)) >> F::kShift;
  const auto top = (size & 0u) + (F::kHasInfinity ? 0x7cu : 0x7eu);
  const auto number = size < F::kRebias + (1u << 23) ? subnormal : normal < top ? normal : top;
  return (size > 0x7f800000u ? top | 0x7fu : number) | (bitcast<u32>(x) >> 24 & 0x80u);
}

template <class S, class Bits>
FW_INLINE auto from_fp8(Bits bits) {
  using F = Fp8<S>;
  const Bits size = bits & 0x7fu;
  const Bits subnormal = bitcast<u32>(bitcast<f32>(size + F::kUnitBits) - F::kUnit);
  const Bits shifted = size << F::kShift;
  const Bits normal =
      size >= (F::kHasInfinity ? 0x7cu : 0x7fu) ? shifted | 0x7f800000u : shifted + F::kRebias;
  return bitcast<f32>((size < 1u << F::kFraction ? subnormal : normal) | (bits & 0x80u) << 24);
}

}  // namespace fw
