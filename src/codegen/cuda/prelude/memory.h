// Loads and stores of one element, and of N neighbours in aligned words of Width elements.
namespace fw {

template <class S>
using Bits =
    either<sizeof(S) == 1, u8, either<sizeof(S) == 2, u16, either<sizeof(S) == 4, u32, u64>>>;

template <class S>
FW_INLINE Register<S> decode(Bits<S> bits) {
  if constexpr (is<S, bf16>) {
    return f32_from_bits(u32(bits) << 16);
  } else if constexpr (is<S, f16>) {
    return widen_f16(bits);
  } else if constexpr (is_fp8<S>) {
    return widen_fp8<S>(bits);
  } else if constexpr (is_real<S>) {
    return bitcast<S>(bits);
  } else {
    return Register<S>(bits);
  }
}

template <class S>
FW_INLINE Bits<S> encode(Register<S> x) {
  if constexpr (is<S, bf16>) {
    return u16(pack_bf16(x, 0));
  } else if constexpr (is<S, f16>) {
    return u16(pack_f16(x, 0));
  } else if constexpr (is_fp8<S>) {
    return u8(pack_fp8<S>(x, 0));
  } else if constexpr (is_real<S>) {
    return bits_of(x);
  } else {
    return Bits<S>(x);
  }
}

template <class As, class S>
FW_INLINE As fetch(const S* address) {
  return *global(reinterpret_cast<const As*>(address));
}
template <class As, class S>
FW_INLINE void put(S* address, As value) {
  *global(reinterpret_cast<As*>(address)) = value;
}
template <class S>
FW_INLINE Register<S> read(const S* address) {
  return decode<S>(fetch<Bits<S>>(address));
}
template <class S>
FW_INLINE void write(S* address, Register<S> x) {
  put(address, encode<S>(x));
}

template <class S>
constexpr int per_word = sizeof(S) < 4 ? 4 / sizeof(S) : 1;

template <class S, class Words>
FW_INLINE Bits<S> bits_of_lane(const Words& words, int lane) {
  if constexpr (sizeof(S) == 8) {
    return words.word_at(2 * lane) | u64(words.word_at(2 * lane + 1)) << 32;
  } else {
    return Bits<S>(words.word_at(lane / per_word<S>) >> lane % per_word<S> * 8 * sizeof(S));
  }
}
template <class S, class Words>
FW_INLINE Register<S> lane_of(const Words& words, int lane) {
  if constexpr (is<S, bf16>) {
    const u32 word = words.word_at(lane / 2);
    return f32_from_bits(lane % 2 == 0 ? word << 16 : word & 0xffff0000u);
  } else if constexpr (is_fp8<S>) {
    return widen_fp8<S>(u16(words.word_at(lane / 4) >> lane / 2 % 2 * 16), lane % 2);
  } else {
    return decode<S>(bits_of_lane<S>(words, lane));
  }
}

// N elements as they lie in memory. They are decoded at their use, so a load waits for nothing.
template <class S, int N>
struct Pack {
  u32 word[(N * sizeof(S) + 3) / 4];

  FW_INLINE u32 word_at(int i) const { return word[i]; }
  FW_INLINE Register<S> operator[](int lane) const { return lane_of<S>(*this, lane); }
  // The element must still be zero.
  FW_INLINE void set(int lane, Bits<S> bits) {
    if constexpr (sizeof(S) == 8) {
      word[2 * lane] = u32(bits);
      word[2 * lane + 1] = u32(bits >> 32);
    } else {
      word[lane / per_word<S>] |= u32(bits) << lane % per_word<S> * 8 * sizeof(S);
    }
  }
};

// Gives the mask of the elements of a vector at `start` that lie in [0, extent).
template <int N>
FW_INLINE u32 live_elements(idx start, idx extent) {
  const u32 below_end = (1u << most(least(extent - start, N), 0)) - 1;
  return below_end & ~0u << least(most(-start, 0), N);
}

// Reads each aligned word that has a live element. The other elements are unspecified.
template <int N, int Width, class S>
FW_INLINE Pack<S, N> load(const S* address, u32 live = ~0u) {
  constexpr int kWords = Width * sizeof(S) / 4;
  Pack<S, N> pack = {};
  if constexpr (kWords == 0) {
    FW_UNROLL for (int lane = 0; lane < N; ++lane) {
      if (live >> lane & 1) pack.set(lane, fetch<Bits<S>>(address + lane));
    }
    return pack;
  }
  FW_UNROLL for (int piece = 0; piece < N / Width; ++piece) {
    if ((live >> piece * Width & ((1u << Width) - 1)) == 0) continue;
    u32* into = pack.word + piece * kWords;
    if constexpr (kWords == 4) {
      const Words4 words = fetch<Words4>(address + piece * Width);
      into[0] = words.x, into[1] = words.y, into[2] = words.z, into[3] = words.w;
    } else if constexpr (kWords == 2) {
      const Words2 words = fetch<Words2>(address + piece * Width);
      into[0] = words.x, into[1] = words.y;
    } else if constexpr (kWords == 1) {
      into[0] = fetch<u32>(address + piece * Width);
    }
  }
  return pack;
}

template <class Load>
FW_INLINE auto load_if(bool condition, Load load) {
  return condition ? load() : decltype(load()){};
}

// Rounds to S on the way.
template <class S, int N>
FW_INLINE Pack<S, N> packed(const Register<S> (&values)[N]) {
  Pack<S, N> pack = {};
  FW_UNROLL for (int lane = 0; lane < N; lane += is_half<S> || is_fp8<S> ? 2 : 1) {
    [[maybe_unused]] const auto high = lane + 1 < N ? values[(lane + 1) % N] : Register<S>(0);
    if constexpr (is_fp8<S>) {
      pack.word[lane / 4] |= u32(pack_fp8<S>(values[lane], high)) << lane % 4 * 8;
    } else if constexpr (is_half<S>) {
      pack.word[lane / 2] =
          is<S, bf16> ? pack_bf16(values[lane], high) : pack_f16(values[lane], high);
    } else {
      pack.set(lane, encode<S>(values[lane]));
    }
  }
  return pack;
}

template <int N, int Width, class S, class Words>
FW_INLINE void store(S* address, const Words& words, u32 live = ~0u) {
  Pack<S, N> pack;
  FW_UNROLL for (u32 i = 0; i < sizeof pack / 4; ++i) {
    // Else the compiler would compute each element of a partial vector behind its own branch.
    pack.word[i] = is<Words, Pack<S, N>> ? words.word_at(i) : unknown(words.word_at(i));
  }
  constexpr int kWords = Width * sizeof(S) / 4;
  if (kWords == 0 || (~live & ((1u << N) - 1)) != 0) {
    FW_UNROLL for (int lane = 0; lane < N; ++lane) {
      if (live >> lane & 1) put(address + lane, bits_of_lane<S>(pack, lane));
    }
    return;
  }
  FW_UNROLL for (int piece = 0; piece < N / Width; ++piece) {
    const auto from = [&](int i) { return pack.word_at(piece * kWords + i); };
    if constexpr (kWords == 4) {
      put(address + piece * Width, Words4{from(0), from(1), from(2), from(3)});
    } else if constexpr (kWords == 2) {
      put(address + piece * Width, Words2{from(0), from(1)});
    } else if constexpr (kWords == 1) {
      put(address + piece * Width, from(0));
    }
  }
}

// These access bools stored as bits. A vector that starts at a multiple of its width is one access.
FW_INLINE bool read_bit(const i32* words, idx bit) {
  return fetch<u8>(reinterpret_cast<const u8*>(words) + (bit >> 3)) >> (bit & 7) & 1;
}
FW_INLINE void write_bit(i32* words, idx bit, bool value) {
  u32* word = global(reinterpret_cast<u32*>(words) + (bit >> 5));
  value ? atomic_or(word, 1u << (bit & 31)) : atomic_and(word, ~(1u << (bit & 31)));
}
struct Flags {
  u32 bits;
  FW_INLINE bool operator[](int lane) const { return bits >> lane & 1; }
};
// A vector is aligned and has at most 32 lanes, so its bits lie in one word.
FW_INLINE Flags load_bits(const i32* words, idx first, u32 live = ~0u) {
  if (live == 0) return {};
  return {fetch<u32>(words + (first >> 5)) >> (first & 31)};
}
FW_INLINE void store_bits(i32* words, idx first, const bool (&values)[8], u32 live = ~0u) {
  if ((~live & 255) != 0) {
    FW_UNROLL for (int lane = 0; lane < 8; ++lane) {
      if (live >> lane & 1) write_bit(words, first + lane, values[lane]);
    }
    return;
  }
  u32 bits = 0;
  FW_UNROLL for (int lane = 0; lane < 8; ++lane) bits |= u32(values[lane]) << lane;
  put(reinterpret_cast<u8*>(words) + (first >> 3), u8(bits));
}

// *address = Accumulator::combine(*address, x), atomically.
template <class Accumulator, class S>
FW_INLINE void update(S* address, S x) {
  Bits<S>* word = global(reinterpret_cast<Bits<S>*>(address));
  if constexpr (is<Accumulator, Sum<S>> && is_real<S>) {
    atomic_add(address, x);
  } else if constexpr (is<Accumulator, Sum<S>>) {
    atomic_add(word, Bits<S>(x));
  } else {
    Bits<S> seen = *word;
    Bits<S> expected;
    do {
      expected = seen;
      seen =
          compare_and_swap(word, expected, encode<S>(Accumulator::combine(decode<S>(expected), x)));
    } while (seen != expected);
  }
}

}  // namespace fw
