// Wide loads of vectors that start anywhere, or stick out of their buffer. They read the aligned
// granules that the vector touches, and never a byte outside the buffer.
namespace fw {

// Counts the elements by which `address` lies past the start of its granule.
template <int Granule, bool IsAligned, class S>
FW_INLINE idx skew_of(const S* address) {
  return IsAligned ? 0 : idx(reinterpret_cast<u64>(address) % Granule / sizeof(S));
}

// What is known of a buffer's start. A Whole one also ends with a granule, and for Inside no
// granule sticks out.
enum class Bounds : u8 { Unaligned, Aligned, Whole, Inside };

// Elements outside the buffer are unspecified.
template <int Granule, Bounds Known, class S>
FW_INLINE void load_granule(u32* into, const S* buffer, idx at, idx reach) {
  constexpr int kElements = Granule / sizeof(S);
  Pack<S, kElements> pack = {};
  if constexpr (Known == Bounds::Aligned) {
    // Only the last granule can be partial. Loading it in any case spares a branch.
    const idx rest = reach & (kElements - 1);
    pack = load<kElements, 1>(buffer + (reach - rest), (1u << rest) - 1);
  }
  if constexpr (Known == Bounds::Whole) at = most(least(at, reach - kElements), 0);
  if (Known >= Bounds::Whole || (at >= 0 && at <= reach - kElements)) {
    pack = load<kElements, kElements>(buffer + at);
  } else if constexpr (Known == Bounds::Unaligned) {
    pack = load<kElements, 1>(buffer + at, live_elements<kElements>(at, reach));
  }
  FW_UNROLL for (int i = 0; i < Granule / 4; ++i) into[i] = pack.word[i];
}

// A vector that starts `skip` bytes into its words. Like a Pack, it is decoded at its use.
template <class S, int Words, int Granule>
struct Window {
  u32 word[Words + Granule / 4];
  u32 skip;

  FW_INLINE u32 past_pairs(int i) const {
    return Granule == 16 && (skip & 8) != 0 ? word[i + 2] : word[i];
  }
  FW_INLINE u32 past_words(int i) const {
    return (skip & 4) != 0 ? past_pairs(i + 1) : past_pairs(i);
  }
  FW_INLINE u32 word_at(int i) const {
    if constexpr (sizeof(S) >= 4) {
      return past_words(i);
    } else {
      return u32((u64(past_words(i + 1)) << 32 | past_words(i)) >> skip % 4 * 8);
    }
  }
  FW_INLINE Register<S> operator[](int lane) const { return lane_of<S>(*this, lane); }
};

// Loads the N elements from `first` on, which is the start of a granule.
template <int N, int Granule, Bounds Known, class S>
FW_INLINE Pack<S, N> load_inside(const S* buffer, idx first, idx reach) {
  Pack<S, N> pack;
  FW_UNROLL for (int at = 0; at < N; at += Granule / sizeof(S)) {
    load_granule<Granule, Known>(pack.word + at * sizeof(S) / 4, buffer, first + at, reach);
  }
  return pack;
}

template <int N, int Granule, Bounds Known, class S>
FW_INLINE auto load_window(const S* buffer, idx first, idx reach) {
  constexpr int kElements = Granule / sizeof(S);
  const idx skipped =
      (first + skew_of<Granule, Known != Bounds::Unaligned>(buffer)) & (kElements - 1);
  Window<S, N * sizeof(S) / 4, Granule> window;
  window.skip = skipped * sizeof(S);
  FW_UNROLL for (int at = 0; at <= N; at += kElements) {
    load_granule<Granule, Known>(window.word + at * sizeof(S) / 4, buffer, first - skipped + at,
                                 reach);
  }
  return window;
}

}  // namespace fw
