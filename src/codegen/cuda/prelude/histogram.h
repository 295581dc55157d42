// A block's private histogram of sums by key, in shared memory. Its warps fetch terms side by side,
// and add them one after another, so the order is fixed.
namespace fw {

// A key has Copies cells, so that neighbouring terms rarely meet in one.
template <int Keys, int Copies, int Columns, int Warps>
struct Histogram {
  // Lanes with nothing to add use the last cell, which spares a branch.
  static constexpr u32 kNoCell = Keys * Copies;
  static constexpr u32 kCells = kNoCell + 1;
  // Columns lie in planes of four, two and one, side by side for each cell.
  alignas(16) f32 sums[Columns * kCells];

  static FW_INLINE constexpr u32 plane_width(u32 column) {
    return column < Columns / 4 * 4 ? 4 : column < Columns / 2 * 2 ? 2 : 1;
  }
  static FW_INLINE u32 place_of(u32 cell, u32 column) {
    const u32 within = column & (plane_width(column) - 1);
    return (column - within) * kCells + cell * plane_width(column) + within;
  }
  static FW_INLINE u32 warp() { return thread_index() / 32; }

  FW_INLINE void open() {
    for (u32 at = thread_index(); at < Columns * kCells; at += 32 * Warps) sums[at] = 0;
    barrier();
    if (warp() == Warps - 1) pass_turn_to(0);
  }
  FW_INLINE void close() {
    if (warp() == 0) await_turn_of(0);
    barrier();
  }

  // Sums the terms of the lanes that share a cell. The first of them gets the sum and the cell.
  static FW_INLINE u32 gather(bool counts, u32 key, f32 (&term)[Columns]) {
    constexpr u32 kNoLane = 32;
    const u32 lane = thread_index() % 32;
    const u32 cell = counts ? key * Copies + lane % Copies : 0;
    const u32 peers = lanes_alike<kNoCell>(cell) & ballot(counts);
    const u32 later = counts ? peers & ~1u << lane : 0;
    // Each round doubles how many of its peers a lane has gathered.
    for (u32 next = later != 0 ? lowest_bit(later) : kNoLane; ballot(next != kNoLane) != 0;) {
      FW_UNROLL for (int column = 0; column < Columns; ++column) {
        const f32 other = shuffle(term[column], next % 32);
        if (next != kNoLane) term[column] += other;
      }
      const u32 after = shuffle_word(next, next % 32);
      if (next != kNoLane) next = after;
    }
    return counts && (peers & ((1u << lane) - 1)) == 0 ? cell : kNoCell;
  }

  // Adds to the planes from column First on. Each is then read for the next step, so that the
  // others hide its latency.
  template <int First = 0>
  FW_INLINE void advance(f32* held, const u32* cell, const f32* term, const u32* next_cell) {
    if constexpr (First < Columns) {
      constexpr int kWidth = plane_width(First);
      if (cell != nullptr) {
        f32 sum[kWidth];
        FW_ELEMENTS(kWidth) sum[e] = held[First + e] + term[First + e];
        store<kWidth, kWidth>(sums + place_of(*cell, First), packed<f32>(sum));
        warp_barrier();
      }
      if (next_cell != nullptr) {
        const auto next = load<kWidth, kWidth>(sums + place_of(*next_cell, First));
        FW_ELEMENTS(kWidth) held[First + e] = next[e];
      }
      advance<First + kWidth>(held, cell, term, next_cell);
    }
  }

  template <int Steps>
  FW_INLINE void add_in_turn(const u32 (&cells)[Steps], const f32 (&terms)[Steps][Columns]) {
    f32 held[Columns];
    await_turn_of(warp());
    advance(held, nullptr, nullptr, cells);
    FW_UNROLL for (int step = 0; step < Steps; ++step) {
      advance(held, cells + step, terms[step], step + 1 < Steps ? cells + step + 1 : nullptr);
    }
    pass_turn_to((warp() + 1) % Warps);
  }

  FW_INLINE f32 total(u32 key, u32 column) const {
    f32 sum = 0;
    FW_UNROLL for (int copy = 0; copy < Copies; ++copy) {
      sum += sums[place_of(key * Copies + copy, column)];
    }
    return sum;
  }
};

}  // namespace fw
