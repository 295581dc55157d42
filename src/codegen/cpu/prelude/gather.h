// Loads and stores of lanes that are masked, or are not adjacent in memory.
//
// A load takes whole vectors and shuffles them wherever those lie inside its buffer, which has
// `reach` elements. So a lane that is masked off holds an unspecified value.
namespace fw {

// Takes the lanes of a strided load that vector number `Chunk` of its span holds. The last vector
// ends where the span does.
template <int N, int Step, int Chunk>
struct FromChunk {
  static constexpr int kDistance = Step < 0 ? -Step : Step;
  static constexpr int kSpan = (N - 1) * kDistance + 1;
  static constexpr int kLowest = Step < 0 ? 1 - kSpan : 0;
  static constexpr int kStart = Chunk * N < kSpan - N ? Chunk * N : kSpan - N;
  static constexpr int at(int lane) {
    const int place = lane * Step - kLowest;
    if (place >= kStart && place < kStart + N) return N + place - kStart;
    return Chunk == 1 && place < N ? place : lane;
  }
};

// Gives the elements 0, Step, 2 * Step and so on. adjacent(i) loads those from i on.
template <int N, int Step, int Chunk = 1, class Load, class... Found>
FW_INLINE auto every(Load adjacent, Found... found) {
  using From = FromChunk<N, Step, Chunk>;
  if constexpr (Step == 1) {
    return adjacent(0);
  } else if constexpr (sizeof...(found) == 0) {
    return every<N, Step>(adjacent, adjacent(From::kLowest));
  } else if constexpr (From::kStart + N < From::kSpan) {
    return every<N, Step, Chunk + 1>(adjacent,
                                     pick<From>(found..., adjacent(From::kLowest + From::kStart)));
  } else {
    return pick<From>(found..., adjacent(From::kLowest + From::kStart));
  }
}

template <int N, int Step, class S>
FW_INLINE vec<Register<S>, N> load_every(const S* address) {
  return every<N, Step>([&](int i) { return load<N>(address + i); });
}
template <int N, int Step>
FW_INLINE vec<i32, N> load_bits_every(const i32* words, idx first) {
  return every<N, Step>([&](int i) { return load_bits<N>(words, first + i); });
}

// This serves only the ends of a buffer, so one copy of it is enough.
template <int N, class S>
__attribute__((noinline)) static vec<Register<S>, N> load_lanes(const S* buffer, idx first,
                                                                idx step, vec<i32, N> mask) {
  return decode<S>(by_element<vec<Stored<S>, N>>(
      N, [&](int e) { return mask[e] ? ((const Stored<S>*)buffer)[first + e * step] : 0; }));
}

template <int N, int Step, class S>
FW_INLINE vec<Register<S>, N> load_every(const S* buffer, idx reach, idx first, vec<i32, N> mask) {
  using From = FromChunk<N, Step, 0>;
  if (!any(mask)) return vec<Register<S>, N>{};
  const idx lowest = first + From::kLowest;
  if (__builtin_expect(lowest >= 0 && lowest <= reach - From::kSpan, 1))
    return load_every<N, Step>(buffer + first);
  return load_lanes<N>(buffer, first, Step, mask);
}

template <int N, class S>
FW_INLINE vec<Register<S>, N> load_strided(const S* address, idx step, idx count) {
  return decode<S>(gather_raw<N>(address, step, count));
}

// Scalar loads are as fast as x86's gather instructions, which some microcode slows severalfold.
template <class S, int... I>
FW_INLINE auto gather_lanes(const S* buffer, idx first, vec<i32, sizeof...(I)> offsets,
                            Indices<I...>) {
  i32 lanes[sizeof...(I)];
  __builtin_memcpy(lanes, &offsets, sizeof lanes);
  asm("" : "+m"(lanes));  // Reloading a lane is cheaper than extracting it.
  const Stored<S>* address = (const Stored<S>*)buffer + first;
  return decode<S>(vec<Stored<S>, sizeof...(I)>{address[lanes[I]]...});
}

// Gives the least lane in every lane.
template <int Distance = 1, class V>
FW_INLINE V least_lane(V x) {
  if constexpr (Distance < lanes_of<V>) {
    return least_lane<2 * Distance>(less_of(x, pick<Swap<Distance>>(x, x)));
  } else {
    return x;
  }
}

// Loads buffer[first + offsets]. If the lanes `MayBeNear`, it tries two vectors and a shuffle.
template <int N, bool MayBeNear, class S>
FW_INLINE vec<Register<S>, N> gather(const S* buffer, idx reach, idx first, vec<i32, N> offsets) {
#ifndef __clang__  // It has no shuffle of two vectors by a variable.
  if constexpr (MayBeNear) {
    const vec<i32, N> lowest = least_lane(offsets);
    const idx start = first + lowest[0];
    if (!any(offsets - lowest >= 2 * N) && start <= reach - 2 * N) {
      return __builtin_shuffle(load<N>(buffer + start), load<N>(buffer + start + N),
                               convert<Signed<sizeof(Register<S>)>>(offsets - lowest));
    }
  }
#endif
  return gather_lanes(buffer, first, offsets, CountTo<N>());
}

// A lane that is masked off repeats one that is not.
template <int N, bool MayBeNear, class S>
FW_INLINE vec<Register<S>, N> gather(const S* buffer, idx reach, idx first, vec<i32, N> offsets,
                                     vec<i32, N> mask) {
  if (!any(mask)) return vec<Register<S>, N>{};
  const vec<i32, N> valid = least_lane(select(mask, offsets, highest<vec<i32, N>>()));
  return gather<N, MayBeNear>(buffer, reach, first, select(mask, offsets, valid));
}

// Takes the lanes of vector number `Part` of an interleaving that come from vector number `Source`.
template <int N, int Count, int Part, int Source>
struct FromSource {
  static constexpr int at(int lane) {
    const int place = Part * N + lane;
    if (place % Count == Source) return N + place / Count;
    return Source == 1 ? place / Count : lane;
  }
};
template <int Part, int Source = 1, class V, int Count>
FW_INLINE V interleaved(V found, const V (&sources)[Count]) {
  if constexpr (Source < Count) {
    using From = FromSource<lanes_of<V>, Count, Part, Source>;
    return interleaved<Part, Source + 1>(pick<From>(found, sources[Source]), sources);
  } else {
    return found;
  }
}

// Stores lane 0 of each source, then lane 1 of each, and so on for `count` lanes.
template <int Part = 0, class S, class V, int Count>
FW_INLINE void store_interleaved(S* address, const V (&sources)[Count], idx count = lanes_of<V>) {
  if constexpr (Part < Count) {
    const idx left = least(count * Count - Part * lanes_of<V>, lanes_of<V>);
    if (left > 0) store(address + Part * lanes_of<V>, interleaved<Part>(sources[0], sources), left);
    store_interleaved<Part + 1>(address, sources, count);
  }
}

// These take a positive divisor, and the first two a dividend that is not negative.
template <class V>
FW_INLINE V lanes_quot(V a, V b) {
  return V(bitcast<u32>(a) / bitcast<u32>(b));
}
template <class V>
FW_INLINE V lanes_rest(V a, V b) {
  return V(bitcast<u32>(a) % bitcast<u32>(b));
}
template <class V>
FW_INLINE V lanes_floor_div(V a, V b) {
  return lanes_quot(a ^ (a >> 31), b) ^ (a >> 31);
}
template <class V>
FW_INLINE V lanes_floor_mod(V a, V b) {
  return a - lanes_floor_div(a, b) * b;
}

}  // namespace fw
