// Copies between a span of a buffer and its tile in shared memory, by all threads of a block. An
// element keeps its address modulo 16, so the copies are wide wherever the span starts.
namespace fw {

// Gives the position in the buffer that a tile's first element stands for.
template <bool IsAligned, class S>
FW_INLINE idx origin_of(const S* buffer, idx start) {
  return start - ((start + skew_of<16, IsAligned>(buffer)) & (16 / sizeof(S) - 1));
}

// Visits the whole granules in [low, high), and then the elements that are left at both ends.
template <int Threads, int Elements, class Wide, class Narrow>
FW_INLINE void cover_span(idx origin, idx low, idx high, Wide wide, Narrow narrow) {
  const int thread = thread_index();
  const int begin = low - origin;
  const int end = high - origin;
  const int first = (begin + Elements - 1) & -Elements;
  const int last = end & -Elements;
  FW_ROLLED for (int at = first + thread * Elements; at < last; at += Threads * Elements) wide(at);
  if (thread >= 2 * Elements) return;
  const int at = thread < Elements ? begin + thread : most(first, last) + thread - Elements;
  if (at < (thread < Elements ? least(first, end) : end)) narrow(at);
}

// Starts the copy. cp_async_wait() and a barrier end it.
template <int Threads, bool IsAligned, class S>
FW_INLINE void fetch_tile(S* tile, const S* buffer, idx start, idx length, idx reach) {
  constexpr int kElements = 16 / sizeof(S);
  const idx origin = origin_of<IsAligned>(buffer, start);
  const idx rounded = origin + ((start + length - origin + kElements - 1) & -kElements);
  cover_span<Threads, kElements>(
      origin, most(origin, 0), least(rounded, reach),
      [&](int at) { cp_async(tile + at, buffer + origin + at); },
      [&](int at) { put(tile + at, fetch<Bits<S>>(buffer + origin + at)); });
}

template <int Threads, class S>
FW_INLINE void prefetch_span(const S* buffer, idx start, idx length, idx reach) {
  constexpr int kBurst = 64 / sizeof(S);
  const idx end = least(start + length, reach);
  FW_ROLLED for (idx at = most(start, 0) + thread_index() * kBurst; at < end;
                 at += Threads * kBurst) {
    prefetch(buffer + at);
  }
}

template <int Threads, bool IsAligned, class S>
FW_INLINE void flush_tile(const S* tile, S* buffer, idx start, idx length) {
  const idx origin = origin_of<IsAligned>(buffer, start);
  cover_span<Threads, 16 / sizeof(S)>(
      origin, start, start + length,
      [&](int at) { put(buffer + origin + at, fetch<Words4>(tile + at)); },
      [&](int at) { put(buffer + origin + at, fetch<Bits<S>>(tile + at)); });
}

}  // namespace fw
