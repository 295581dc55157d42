// Loads and stores of a vector, or of its first `count` lanes, and movement between lanes.
namespace fw {

template <class S>
using Stored = either<is<S, boolean> || is_fp8<S>, u8, either<is_half<S>, u16, S>>;

template <class S, class Raw>
FW_INLINE vec<Register<S>, lanes_of<Raw>> decode(Raw raw) {
  if constexpr (is<S, boolean>) {
    return convert<i32>(raw) != 0;
  } else if constexpr (is<S, bf16>) {
    return bitcast<f32>(convert<u32>(raw) << 16);
  } else if constexpr (is<S, f16>) {
    return from_f16(raw);
  } else if constexpr (is_fp8<S>) {
    return from_fp8<S>(convert<u32>(raw));
  } else {
    return raw;
  }
}

// Unrolled, this puts the lanes straight into a register. Going through memory would stall.
template <int N, class S>
FW_INLINE auto gather_raw(const S* address, idx step, idx count) {
  vec<Stored<S>, N> raw = {};
  FW_UNROLL for (int e = 0; e < N; ++e) {
    if (e < count) raw[e] = ((const Stored<S>*)address)[e * step];
  }
  return raw;
}

template <int N, class S>
FW_INLINE vec<Register<S>, N> load(const S* address, idx count = N) {
  vec<Stored<S>, N> raw;
  if (count == N) {
    __builtin_memcpy(&raw, address, sizeof raw);
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  } else if constexpr (sizeof raw >= 16 && sizeof raw <= 64) {
    asm("vmovdqu8 %1, %0%{%2%}%{z%}"
        : "=v"(raw)
        : "m"(*(const char(*)[sizeof raw])address), "Yk"((u64(1) << count * sizeof(S)) - 1));
#endif
  } else {
    raw = gather_raw<N>(address, 1, count);
  }
  return decode<S>(raw);
}

// A narrow float must have been rounded already.
template <class S, class V>
FW_INLINE auto encode(V x) {
  vec<Stored<S>, lanes_of<V>> raw;
  if constexpr (is<S, boolean>) {
    raw = convert<u8>(-x);
  } else if constexpr (is<S, bf16>) {
    raw = convert<u16>(bitcast<u32>(x) >> 16);
  } else if constexpr (is<S, f16>) {
    raw = to_f16(x);
  } else if constexpr (is_fp8<S>) {
    raw = convert<u8>(to_fp8<S>(x));
  } else {
    raw = x;
  }
  return raw;
}

template <class S, class V>
FW_INLINE void store(S* address, V x, idx count = lanes_of<V>) {
  const auto raw = encode<S>(x);
  if (count == lanes_of<V>) {
    __builtin_memcpy(address, &raw, sizeof raw);
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  } else if constexpr (sizeof raw >= 16 && sizeof raw <= 64) {
    asm("vmovdqu8 %1, %0%{%2%}"
        : "+m"(*(char(*)[sizeof raw])address)
        : "v"(raw), "Yk"((u64(1) << count * sizeof(S)) - 1));
#endif
  } else {
    FW_UNROLL for (int e = 0; e < lanes_of<V>; ++e) {
      if (e < count) ((Stored<S>*)address)[e] = raw[e];
    }
  }
}

// Stores non-temporally. Other threads see such stores only after end_streams().
template <class S, class V>
FW_INLINE void stream(S* address, V x, bool is_wanted) {
#ifdef __AVX__
  auto raw = encode<S>(x);
  if (is_wanted && reinterpret_cast<u64>(address) % sizeof raw == 0) {
    asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<decltype(raw)*>(address)) : "v"(raw));
    return;
  }
#endif
  store(address, x);
}
FW_INLINE void end_streams() {
#ifdef __AVX__
  asm volatile("sfence" ::: "memory");
#endif
}

// Loads N bools that are stored as bits, from bit `first` on.
template <int N>
FW_INLINE vec<i32, N> load_bits(const i32* words, idx first, idx count = N) {
  const u8* bytes = (const u8*)words + (first >> 3);
  u32 bits = 0;
  for (int i = 0; 8 * i < (first & 7) + count; ++i) bits |= u32(bytes[i]) << 8 * i;
  const vec<i32, N> places = fill<vec<i32, N>>(1) << ramp<vec<i32, N>>(0, 1);
  return (fill<vec<i32, N>>(i32(bits >> (first & 7))) & places) != 0;
}

// Other threads may own the rest of a byte that these fill only in part.
template <class V>
FW_INLINE void store_bits(i32* words, idx first, V x, idx count = lanes_of<V>) {
  u8* bytes = (u8*)words + (first >> 3);
  const u32 bits = sign_bits(x) << (first & 7);
  const u32 mine = ((1u << count) - 1) << (first & 7);
  for (int i = 0; 8 * i < (first & 7) + count; ++i) {
    const u8 mask = mine >> 8 * i;
    if (mask == 255) {
      bytes[i] = bits >> 8 * i;
    } else {
      __atomic_fetch_and(bytes + i, u8(~mask), __ATOMIC_RELAXED);
      __atomic_fetch_or(bytes + i, u8(bits >> 8 * i & mask), __ATOMIC_RELAXED);
    }
  }
}

template <class Accumulator, class S, class V>
FW_INLINE void update(S* address, V x, idx count = lanes_of<V>) {
  store(address, Accumulator::Step::combine(load<lanes_of<V>>(address, count), x), count);
}

// Lanes from `count` on keep their state.
template <class Accumulator, class V, class... More>
FW_INLINE void add_first(idx count, Accumulator& state, V x, More... more) {
  Accumulator next = state;
  next.add(x, more...);
  state = next.zip(state, [&](auto now, auto before) {
    return select(first_elements<lanes_of<V>>(count), now, before);
  });
}

// Adds to states that all have had the same number of elements. settle() then sets that count.
template <class V>
FW_INLINE void add_nth(Welford<V>& state, V x, Element<V> reciprocal_of_n) {
  const V step = x - state.mean;
  state.mean = fma(step, fill<V>(reciprocal_of_n), state.mean);
  state.deviations = fma(step, x - state.mean, state.deviations);
}
template <class V>
FW_INLINE void settle(Welford<V>& state, idx count) {
  state.count = fill<V>(count);
}

// Rotates the chains, so that the next one takes the next value. In registers this costs nothing.
template <int N, class Accumulator>
FW_INLINE void rotate(Accumulator (&chains)[N]) {
  const Accumulator first = chains[0];
  FW_UNROLL for (int i = 1; i < N; ++i) chains[i - 1] = chains[i];
  chains[N - 1] = first;
}
template <int N, class Accumulator>
FW_INLINE void merge_chains(Accumulator (&chains)[N]) {
  FW_UNROLL for (int i = 1; i < N; ++i) chains[0].merge(chains[i]);
}

template <int Distance>
struct Swap {
  static constexpr int at(int lane) { return lane ^ Distance; }
};

// Leaves the merge of all N lanes in the first.
template <int N, class Accumulator>
FW_INLINE void merge_lanes(Accumulator& state) {
  if constexpr (N > 1) {
    state.merge(state.zip(state, [](auto x, auto) { return pick<Swap<N / 2>>(x, x); }));
    merge_lanes<N / 2>(state);
  }
}

template <int N, int Distance>
struct ShiftUp {
  static constexpr int at(int lane) { return N + lane - Distance; }
};

template <int Distance = 1, class V, class Rule>
FW_INLINE V scan_lanes(V x, Fold<V, Rule>& carry) {
  constexpr int kLanes = lanes_of<V>;
  if constexpr (Distance < kLanes) {
    const V earlier = pick<ShiftUp<kLanes, Distance>>(Rule::template identity<V>(), x);
    return scan_lanes<2 * Distance>(Rule::combine(earlier, x), carry);
  } else {
    const V totals = Rule::combine(carry.value, x);
    carry.add(fill<V>(x[kLanes - 1]));
    return totals;
  }
}

template <int N, int Half>
struct Interleave {
  static constexpr int at(int lane) { return Half * N / 2 + lane / 2 + lane % 2 * N; }
};

// Transposes a square tile, block by block in registers.
template <class V, int Size, int Vectors>
FW_INLINE void transpose(const V (&from)[Size][Vectors], V (&to)[Size][Vectors]) {
  constexpr int kLanes = lanes_of<V>;
  for (int block = 0; block < Vectors * Vectors; ++block) {
    V rows[kLanes];
    FW_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] =
        from[block / Vectors * kLanes + i][block % Vectors];
    FW_UNROLL for (int round = 1; round < kLanes; round *= 2) {
      V mixed[kLanes];
      FW_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
        mixed[2 * i] = pick<Interleave<kLanes, 0>>(rows[i], rows[i + kLanes / 2]);
        mixed[2 * i + 1] = pick<Interleave<kLanes, 1>>(rows[i], rows[i + kLanes / 2]);
      }
      FW_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
    }
    FW_UNROLL for (int i = 0; i < kLanes; ++i) to[block % Vectors * kLanes + i][block / Vectors] =
        rows[i];
  }
}

}  // namespace fw
