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

}  // namespace fw
