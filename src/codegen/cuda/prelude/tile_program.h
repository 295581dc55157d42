// The parts of a tile program. A warp has 16 rows of each tile, in the layout of accumulators:
// value 4 * n + 2 * half + e of a lane is in row 8 * half + lane / 4, and column 8 * n + 2 * (lane
// % 4) + e.
namespace fw {

constexpr f32 kLog2OfE = 1.4426950408889634f;

FW_INLINE f32 rough_exp(f32 x) { return rough_exp2(x * kLog2OfE); }
FW_INLINE f32 rough_div(f32 a, f32 b) { return a * rough_reciprocal(b); }
// The absolute error is about 2^-23.
FW_INLINE f32 rough_tanh(f32 x) {
  return fma(-2.0f, rough_reciprocal(rough_exp2(x * (2 * kLog2OfE)) + 1), 1.0f);
}

// Gives exp(x * factor - shift) in two instructions. Rounding would show if the terms were huge.
FW_INLINE f32 exp_of_scaled(f32 x, f32 factor, f32 shift) {
  return rough_exp2(fma(x, factor * kLog2OfE, -shift * kLog2OfE));
}

// A ring of stages between the warp that fetches and those that multiply. A message goes with each.
template <int Stages, int Bytes, int ColumnBytes, bool UsesTma>
struct Ring {
  struct Control {
    MBarrier full[Stages], empty[Stages];
    i64 messages[Stages];
  };
  // Where lanes write to a stage, all arrive for themselves: racecheck follows no warp barrier.
  static constexpr bool kAllLanesArrive = ColumnBytes > 0 || !UsesTma;
  char* tiles;
  char* columns;
  Control& control;
  u32 stage = 0;
  u32 phase = 0;

  FW_INLINE void set_up(u32 warps) {
    if (thread_index() >= Stages) return;
    control.full[thread_index()].set_up(kAllLanesArrive ? 32 : 1);
    control.empty[thread_index()].set_up(warps * (kAllLanesArrive ? 32 : 1));
  }
  FW_INLINE char* current() const { return tiles + stage * Bytes; }
  FW_INLINE char* current_columns() const { return columns + stage * ColumnBytes; }
  FW_INLINE MBarrier& full() const { return control.full[stage]; }
  FW_INLINE void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  FW_INLINE void reserve() { control.empty[stage].await(phase ^ 1); }
  // TMA has been asked for so many bytes.
  FW_INLINE void send(idx message, u32 bytes) {
    if constexpr (!UsesTma) full().expect_copies();
    warp_barrier();
    const bool leads = thread_index() % 32 == 0;
    if (leads) control.messages[stage] = message;
    if (UsesTma && leads) {
      if constexpr (UsesTma) full().arrive_expecting(bytes);
    } else if (kAllLanesArrive) {
      full().arrive();
    }
    advance();
  }

  // The shuffle tells the compiler that a whole warp takes one branch.
  FW_INLINE idx receive() {
    full().await(phase);
    return shuffle(idx(control.messages[stage]), 0);
  }
  FW_INLINE void release(u32 used) {
    warp_barrier();
    if (kAllLanesArrive || thread_index() % 32 == 0) control.empty[used].arrive();
  }
};

template <int ItemStages, int ItemBytes, int StepStages, int StepBytes, int ColumnBytes,
          bool UsesTma>
struct Rings {
  using Items = Ring<ItemStages, ItemBytes, 0, UsesTma>;
  using Steps = Ring<StepStages, StepBytes, ColumnBytes, UsesTma>;
  struct Controls {
    typename Items::Control items;
    typename Steps::Control steps;
  };
  static_assert(sizeof(Controls) <= 384);

  char* memory = dynamic_shared_memory() + (-shared_address(dynamic_shared_memory()) & 1023);
  char* columns = memory + ItemStages * ItemBytes + StepStages * StepBytes;
  Controls& controls = *reinterpret_cast<Controls*>(columns + StepStages * ColumnBytes);
  Items items{memory, columns, controls.items};
  Steps steps{memory + ItemStages * ItemBytes, columns, controls.steps};

  FW_INLINE explicit Rings(u32 warps) {
    items.set_up(warps);
    steps.set_up(warps);
    if constexpr (UsesTma) fence_mbarrier_init();
    barrier();
  }
};

// A step's message is 4 * its number, plus these.
constexpr int kIsLast = 1;
constexpr int kIsWhole = 2;

// Finds the steps that a mask leaves, 32 at a time.
struct LiveSteps {
  idx first = -32;
  u32 live = 0;
  u32 whole = 0;

  // Gives a message, or -1 at the end. `state` gives 0 for a step to skip, and 2 for a whole tile.
  template <class State>
  FW_INLINE idx next(idx steps, State state) {
    while (live == 0) {
      if (first + 32 >= steps) return -1;
      first += 32;
      const idx own = first + thread_index() % 32;
      const int found = own < steps ? state(own) : 0;
      live = ballot(found > 0);
      whole = ballot(found > 1);
    }
    const int bit = lowest_bit(live);
    live &= live - 1;
    return 4 * (first + bit) + (whole >> bit & 1) * kIsWhole;
  }
};

// An operand in shared memory, as TMA swizzles it.
template <class S, int Lines, int Width, int PanelBytes>
struct Tile {
  using Element = S;
  static constexpr int kLines = Lines;
  static constexpr int kLineBytes = (Width * sizeof(S) + PanelBytes - 1) / PanelBytes * PanelBytes;
  static constexpr int kPadded = kLineBytes / sizeof(S);
  static constexpr int kSlices = (Width * sizeof(S) + 31) / 32;
  char* start;

  // `first` is a multiple of 8, which leaves the swizzle to `line`.
  FW_INLINE char* at(u32 first, u32 line, u32 byte) const {
    const u32 key = line * PanelBytes / 128 % (PanelBytes / 16) * 16;
    return start + byte / PanelBytes * (Lines * PanelBytes) + (first + line) * PanelBytes +
           (byte % PanelBytes ^ key);
  }

  FW_INLINE void fetch(const TensorMap& map, int x, int y, int z, MBarrier& mbarrier) const {
    if (thread_index() % 32 != 0) return;
    FW_UNROLL for (int byte = 0; byte < kLineBytes; byte += PanelBytes)
        tma_load(start + byte * Lines, map, x + byte / int(sizeof(S)), y, z, mbarrier);
  }

  // One warp copies a matrix, and fills the rest of the tile with zeros.
  template <bool IsAligned>
  FW_INLINE void copy(const S* from, idx pitch, idx step, idx lines, idx width) const {
    constexpr int kEach = IsAligned ? 16 / sizeof(S) : 1;
    constexpr int kTogether = 8;
    constexpr int kCopies = Lines * kPadded / kEach / 32;
    FW_ROLLED for (int done = 0; done < kCopies; done += kTogether) {
      FW_UNROLL for (int i = 0; i < (kCopies < kTogether ? kCopies : kTogether); ++i) {
        if (kCopies % kTogether != 0 && done + i >= kCopies) break;
        const u32 place = ((done + i) * 32 + thread_index() % 32) * kEach;
        const idx line = place / kPadded;
        const idx column = place % kPadded;
        const idx inside = line < lines ? most(least(width - column, kEach), 0) : 0;
        char* to = at(0, line, column * sizeof(S));
        const S* source = from + (inside > 0 ? line * pitch + column * step : 0);
        if constexpr (IsAligned) cp_async_zfill(to, source, inside * sizeof(S));
        if constexpr (!IsAligned) put(to, inside > 0 ? fetch_bits(source) : Bits<S>(0));
      }
    }
  }
  static FW_INLINE Bits<S> fetch_bits(const S* address) { return fw::fetch<Bits<S>>(address); }

  // Loads 16 lines of 32 bytes, as four matrices that go down the lines first, or else across.
  template <bool Transposes, bool GoesDown>
  FW_INLINE void load(u32 (&into)[4], u32 first, u32 byte) const {
    const u32 matrix = thread_index() % 32 / 8;
    const u32 line = (GoesDown ? matrix % 2 : matrix / 2) * 8 + thread_index() % 8;
    ldmatrix<Transposes>(into, at(first, line, byte + (GoesDown ? matrix / 2 : matrix % 2) * 16));
  }

  // Gives a warp its rows of a tile of scores, whose lines are rows or else columns.
  template <bool HasRows, int Columns>
  FW_INLINE Pack<S, Columns / 2> as_scores(u32 row) const {
    Pack<S, Columns / 2> pack;
    FW_UNROLL for (int column = 0; column < Columns; column += 16) {
      u32 words[4];
      load<!HasRows, HasRows>(words, HasRows ? row : column, 2 * (HasRows ? column : row));
      FW_ELEMENTS(4) pack.word[column / 4 + e] = words[e];
    }
    return pack;
  }

  // Describes the tile to wgmma, from a line and a byte on.
  FW_INLINE u64 descriptor(u32 line, u32 byte) const {
    constexpr u64 kSwizzle = u64(PanelBytes == 128 ? 1 : 2) << 62;
    constexpr u64 kToNextEight = u64(8 * PanelBytes / 16) << 32;
    constexpr u32 kToNextPanel = Lines * PanelBytes / 16 << 16;
    const u32 offset = (byte / PanelBytes * Lines + line) * PanelBytes + byte % PanelBytes;
    return kSwizzle | kToNextEight | (shared_address(start) / 16 + offset / 16 + kToNextPanel);
  }
};

template <class S, int N>
FW_INLINE Pack<S, 2> pair_at(const Pack<S, N>& pack, int first) {
  return {pack.word[first / 2]};
}
// An element that is not `live` becomes zero.
template <class S, int N>
FW_INLINE void set_pair(Pack<S, N>& pack, int first, const Pack<S, 2>& pair, u32 live) {
  if constexpr (is_half<S>) {
    pack.word[first / 2] = live == 0 ? 0 : live == 1 ? pair.word[0] & 0xffffu : pair.word[0];
  } else {
    FW_ELEMENTS(2) pack.word[first + e] = (live >> e & 1) != 0 ? pair.word[e] : 0;
  }
}

template <int N>
FW_INLINE void pin(f32 (&values)[N]) {
  FW_ELEMENTS(N) values[e] = computed_now(values[e]);
}
template <class S, int N>
FW_INLINE void pin(Pack<S, N>& pack) {
  FW_ELEMENTS(int(sizeof pack) / 4) pack.word[e] = unknown(pack.word[e]);
}

// These two only start their products.
struct Wgmma {
  template <int N, class Rows, class Columns>
  static FW_INLINE void scores(f32 (&into)[N], Rows rows, Columns columns, u32 warp) {
    using S = typename Rows::Element;
    const u32 first = warp / 4 * 64;
    wgmma<S, 2 * N, false, false, false>(into, rows.descriptor(first, 0), columns.descriptor(0, 0));
    FW_UNROLL for (int byte = 32; byte < 32 * Rows::kSlices; byte += 32)
        wgmma<S, 2 * N, false, false>(into, rows.descriptor(first, byte),
                                      columns.descriptor(0, byte));
  }

  template <int N, class Left, class Right>
  static FW_INLINE void add(f32 (&sums)[N], const Left& left, Right right) {
    using S = typename Right::Element;
    constexpr int kFirst = 2 * N < 128 ? 2 * N : 128;
    FW_UNROLL for (int line = 0; line < Right::kLines; line += 16) {
      const u32* own = left.word + line / 4;
      wgmma_from_registers<S, kFirst>(sums, own, right.descriptor(line, 0));
      if constexpr (2 * N > kFirst)
        wgmma_from_registers<S, 2 * N - kFirst>(sums + 64, own, right.descriptor(line, 256));
    }
  }
};

struct MmaSync {
  // Three products in TF32 keep nearly all digits of float32. Tensor cores truncate their sums, so
  // the long sum is left to additions that round.
  template <class S>
  static FW_INLINE void multiply(f32* sums, const u32 (&left)[4], u32 near, u32 far) {
    if constexpr (is<S, f32>) {
      // This may turn a NaN into a number, and the low part then carries it.
      const auto high = [](u32 bits) { return (bits + 0x1000) & ~0x1fffu; };
      const auto low = [&](u32 bits) {
        return bits_of(f32_from_bits(bits) - f32_from_bits(high(bits)));
      };
      const u32 rounded[4] = {high(left[0]), high(left[1]), high(left[2]), high(left[3])};
      f32 product[4] = {};
      mma_sync<S>(product, {low(left[0]), low(left[1]), low(left[2]), low(left[3])}, high(near),
                  high(far));
      mma_sync<S>(product, rounded, low(near), low(far));
      mma_sync<S>(product, rounded, high(near), high(far));
      FW_ELEMENTS(4) sums[e] += product[e];
    } else {
      mma_sync<S>(sums, left, near, far);
    }
  }

  template <int N, class Rows, class Columns>
  static FW_INLINE void scores(f32 (&into)[N], Rows rows, Columns columns, u32 warp) {
    using S = typename Rows::Element;
    FW_ELEMENTS(N) into[e] = 0;
    FW_UNROLL for (int byte = 0; byte < 32 * Rows::kSlices; byte += 32) {
      u32 left[4];
      rows.template load<false, true>(left, 16 * warp, byte);
      FW_UNROLL for (int column = 0; column < 2 * N; column += 16) {
        u32 right[4];
        columns.template load<false, false>(right, column, byte);
        multiply<S>(into + column / 2, left, right[0], right[1]);
        multiply<S>(into + column / 2 + 4, left, right[2], right[3]);
      }
    }
  }

  template <int N, class Left, class Right>
  static FW_INLINE void add(f32 (&sums)[N], const Left& left, Right right) {
    using S = typename Right::Element;
    FW_UNROLL for (int line = 0; line < Right::kLines; line += 32 / sizeof(S)) {
      const u32* own = left.word + line * sizeof(S) / 8;
      FW_UNROLL for (int byte = 0; byte < 32 * Right::kSlices; byte += 32) {
        if constexpr (is<S, f32>) {
          // A lane has two neighbours where the instruction expects k and k + 4. The lines follow
          // suit.
          const auto word = [&](u32 e) {
            const u32 lane = thread_index() % 32;
            return fw::fetch<u32>(right.at(line, lane % 4 * 2 + e, byte + lane / 4 * 4));
          };
          multiply<S>(sums + byte / 8, {own[0], own[2], own[1], own[3]}, word(0), word(1));
        } else {
          u32 words[4];
          right.template load<true, true>(words, line, byte);
          multiply<S>(sums + byte / 4, {own[0], own[1], own[2], own[3]}, words[0], words[1]);
          multiply<S>(sums + byte / 4 + 4, {own[0], own[1], own[2], own[3]}, words[2], words[3]);
        }
      }
    }
  }
};

// The peaks of a thread's two rows.
struct OnlineSoftmax {
  f32 peak[2] = {lowest<f32>(), lowest<f32>()};
  f32 shift[2];  // It is the peak, or 0 as long as the row is masked.
  f32 decay[2];  // What was summed before the last step counts so much.

  template <int N>
  FW_INLINE void raise(const f32 (&x)[N], f32 factor) {
    FW_UNROLL for (int half = 0; half < 2; ++half) {
      f32 pair[2] = {x[2 * half], x[2 * half + 1]};
      FW_UNROLL for (int at = 4 + 2 * half; at < N; at += 4) {
        FW_ELEMENTS(2) pair[e] = max(pair[e], x[at + e]);
      }
      Max<f32> largest{max(pair[0], pair[1])};
      merge_lanes<1, 4>(largest);
      const f32 raised = max(peak[half], largest.value * factor);
      shift[half] = raised == lowest<f32>() ? 0 : raised;
      decay[half] = rough_exp(peak[half] - shift[half]);
      peak[half] = raised;
    }
  }

  template <int N>
  FW_INLINE void rescale(f32 (&sums)[N]) const {
    FW_ELEMENTS(N) sums[e] *= decay[e / 2 % 2];
  }
};

// Of 16 columns of a row, a lane trades two for its neighbour's, and so has four in a row. They
// start at column 8 * (lane % 2) + 4 * (lane % 4 / 2).
FW_INLINE Pack<f32, 4> four_columns(const f32* sums) {
  const bool is_odd = thread_index() % 2 != 0;
  f32 values[4];
  FW_ELEMENTS(2) {
    const f32 traded = shuffle(is_odd ? sums[e] : sums[4 + e], thread_index() % 32 ^ 1);
    values[e] = is_odd ? traded : sums[e];
    values[2 + e] = is_odd ? sums[4 + e] : traded;
  }
  return packed<f32>(values);
}

}  // namespace fw
