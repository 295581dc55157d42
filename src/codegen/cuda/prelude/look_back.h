// A single-pass scan by decoupled look-back. Each tile publishes its own total, and then the total
// up to its end. A tile's prefix is always made of the same entries: the own totals of the Span - 1
// tiles before it, and the running total of the one before those.
namespace fw {

// Tiles are handed out as blocks start, so a block only ever waits for one that runs.
FW_INLINE u32 next_tile(u64* counter) {
  FW_SHARED u32 taken;
  if (thread_index() == 0) taken = take_ticket(global(reinterpret_cast<u32*>(counter)));
  barrier();
  return taken;
}

// Each word holds 32 bits of a value and says that it has been written, so no fence is needed.
template <class T>
FW_INLINE void publish(u64* entry, T value) {
  const u64 bits = encode<T>(value);
  FW_UNROLL for (u32 word = 0; 4 * word < sizeof(T); ++word) {
    write_for_others(global(entry + word), u64(1) << 32 | u32(bits >> 32 * word));
  }
}

// Fills in `states` from N entries that lie `stride` words apart, once all are there.
template <int N, class T, class Rule>
FW_INLINE void await_entries(Fold<T, Rule> (&states)[N], const u64* entry, int stride) {
  for (bool is_whole = false; !is_whole;) {
    is_whole = true;
    FW_UNROLL for (int lane = 0; lane < N; ++lane) {
      u64 bits = 0;
      FW_UNROLL for (u32 word = 0; 4 * word < sizeof(T); ++word) {
        const u64 seen = read_from_others(global(entry + lane * stride + word));
        is_whole &= seen != 0;
        bits |= u64(u32(seen)) << 32 * word;
      }
      states[lane].value = decode<T>(Bits<T>(bits));
    }
  }
}

// Turns `mine` into the total of the threads above this one, and sets `total` to that of all.
template <int Across, int Down, int N, class Accumulator>
FW_INLINE void scan_columns(Accumulator (&mine)[N], Accumulator (&total)[N], void* scratch) {
  auto* of_warp = static_cast<Accumulator(*)[N][Across]>(scratch);
  const u32 lane = thread_index() % 32;
  FW_UNROLL for (int i = 0; i < N; ++i) {
    FW_UNROLL for (u32 distance = Across; distance < 32; distance *= 2) {
      const auto earlier = shuffle(mine[i].value, (lane - distance) % 32);
      if (lane >= distance) mine[i].value = Accumulator::combine(earlier, mine[i].value);
    }
    if (lane >= 32 - Across) of_warp[thread_index() / 32][i][lane % Across] = mine[i];
    const auto above = shuffle(mine[i].value, (lane - Across) % 32);
    mine[i].value = lane >= Across ? above : Accumulator::start().value;
  }
  barrier();
  // One thread scans the warps of each column, because combining may be costly.
  constexpr u32 kWarps = Across * Down / 32;
  for (u32 column = thread_index(); column < N * Across; column += Across * Down) {
    Accumulator running = Accumulator::start();
    FW_UNROLL for (u32 warp = 0; warp < kWarps; ++warp) {
      Accumulator& entry = of_warp[warp][column / Across][column % Across];
      running.merge(entry);
      entry = running;
    }
  }
  barrier();
  const u32 warp = thread_index() / 32;
  FW_UNROLL for (int i = 0; i < N; ++i) {
    const Accumulator above = warp > 0 ? of_warp[warp - 1][i][lane % Across] : Accumulator::start();
    mine[i].value = Accumulator::combine(above.value, mine[i].value);
    total[i] = of_warp[kWarps - 1][i][lane % Across];
  }

  barrier();
}

// Gives a thread's N columns their totals before `tile`, whose own totals are `own`. `entries`
// are those of the first tile of these columns. The Span is Down.
template <int Across, int Down, int N, class Accumulator>
FW_INLINE void look_back(Accumulator (&before)[N], const Accumulator (&own)[N], u64* entries,
                         idx tile, void* scratch) {
  constexpr int kWords = (sizeof(Accumulator) + 3) / 4;
  constexpr int kStride = Across * kWords;
  const auto entry = [&](idx of_tile, bool is_running) {
    return entries + (2 * of_tile + is_running) * (N * kStride) + thread_index() % Across * kWords;
  };
  const int depth = thread_index() / Across;
  FW_UNROLL for (int i = 0; i < N; ++i) {
    if (depth == 0) publish(entry(tile, false) + i * kStride, own[i].value);
    before[i] = Accumulator::start();
  }
  if (depth < tile) await_entries(before, entry(tile - 1 - depth, depth == Down - 1), kStride);
  warp_barrier();
  merge_columns<Across, Down>(before, scratch);
  FW_UNROLL for (int i = 0; i < N; ++i) {
    if (depth == 0)
      publish(entry(tile, true) + i * kStride, Accumulator::combine(before[i].value, own[i].value));
  }
}

}  // namespace fw
