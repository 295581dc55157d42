// Arithmetic on halves that stay packed, two to a word.
namespace fw {

// The values must be numbers of S already.
template <class S, int N>
FW_INLINE Pack<S, N> packed_exactly(const Register<S> (&values)[N]) {
  if constexpr (is<S, bf16>) {
    Pack<S, N> pack;
    FW_ELEMENTS(N / 2) {
      pack.word[e] = bits_of(values[2 * e]) >> 16 | (bits_of(values[2 * e + 1]) & 0xffff0000u);
    }
    return pack;
  } else {
    return packed<S>(values);
  }
}

template <class S, int N>
FW_INLINE Pack<S, N> repeated(f32 number) {
  f32 values[N];
  FW_ELEMENTS(N) values[e] = number;
  return packed_exactly<S>(values);
}

template <class S, int N>
FW_INLINE Pack<S, N> fma_in_pairs(Pack<S, N> a, const Pack<S, N>& b, const Pack<S, N>& c) {
  FW_ELEMENTS(N / 2) a.word[e] = fma_of_pair<S>(a.word[e], b.word[e], c.word[e]);
  return a;
}

// Converts the lowest `Width` bits of each half of a word. They become the mantissa of a number
// whose last place is 1, and that number is then subtracted.
template <class S, int Width, bool IsSigned, int Addend>
FW_INLINE u32 halves_of_fields(u32 word) {
  constexpr u32 kBoth = 0x10001;
  constexpr u32 kBase = (is<S, bf16> ? 0x4300 : 0x6400) * kBoth;
  constexpr u32 kOne = (is<S, bf16> ? 0x3f80 : 0x3c00) * kBoth;
  constexpr u32 kMinus = 0x8000 * kBoth;
  constexpr u32 kHighest = (1 << Width) / 2 * kBoth;
  if constexpr (is<S, bf16> && Width == 8) {
    // The mantissa has room for seven bits. The eighth chooses between -128 and -256.
    const u32 offset = and_xor(word, kHighest, kMinus | kBase | (IsSigned ? 0 : kHighest));
    const u32 pair = fma_of_pair<S>(and_xor(word, kHighest - kBoth, kBase), kOne, offset);
    return IsSigned ? pair : fma_of_pair<S>(pair, kOne, kBase);
  } else {
    constexpr u32 kZero = kBase + (IsSigned ? kHighest : 0);
    return fma_of_pair<S>(and_xor(word, 2 * kHighest - kBoth, kZero), kOne,
                          kMinus | (kZero + -Addend * kBoth));
  }
}

// Adds a number to such unsigned fields, which start at bit `First` of each half. They become the
// whole part of a number from 2^Power on, and `rest` is the addend less that power.
template <class S, int Width, int First, int Power>
FW_INLINE u32 fields_plus(u32 word, u32 rest) {
  constexpr u32 kBoth = 0x10001;
  constexpr int kMantissa = is<S, bf16> ? 7 : 10;
  constexpr u32 kOne = is<S, bf16> ? 0x3f80 : 0x3c00;
  constexpr int kPlace = kMantissa - Power;
  const u32 moved =
      kPlace > First ? word << (kPlace - First) % 32u : word >> (First - kPlace) % 32u;
  return fma_of_pair<S>(and_xor(moved, (((1u << Width) - 1) << kPlace) * kBoth,
                                (kOne + (Power << kMantissa)) * kBoth),
                        kOne * kBoth, rest);
}

}  // namespace fw
