// Reductions and scans across threads. All threads of the block call them, and the order in which
// values combine is fixed.
namespace fw {

FW_INLINE f64 rough_log_add_exp(f64 a, f64 b) {
  const f32 gap = -abs(f32(a - b));
  return (a > b ? a : b) + (gap == gap ? f64(log1p(exp(gap))) : a == b ? 0 : a - b);
}
FW_FOLD(RoughLogAddExp, lowest<T>(), rough_log_add_exp(a, b))

template <class T>
FW_INLINE T shuffle(T x, u32 lane) {
  const u64 bits = encode<T>(x);
  u64 moved = shuffle_word(u32(bits), lane);
  if constexpr (sizeof(T) == 8) moved |= u64(shuffle_word(u32(bits >> 32), lane)) << 32;
  return decode<T>(Bits<T>(moved));
}

template <class Accumulator>
constexpr bool is_symmetric = true;
template <class T>
constexpr bool is_symmetric<Welford<T>> = false;

// Merges the lanes that differ in the bits First, 2 * First, ... below End. All get the same bits.
template <int First, int End, class Accumulator>
FW_INLINE void merge_lanes(Accumulator& mine) {
  FW_UNROLL for (u32 distance = First; distance < End; distance *= 2) {
    const u32 partner = thread_index() % 32 ^ distance;
    Accumulator other = mine.zip(mine, [&](auto x, auto) { return shuffle(x, partner); });
    if (!is_symmetric<Accumulator> && (thread_index() & distance) != 0) {
      const Accumulator lower = other;
      other = mine;
      mine = lower;
    }
    mine.merge(other);
  }
}

// Merges the maximum first, so that each total is rescaled once.
template <int First, int End, class T>
FW_INLINE void merge_lanes(Softmax<T>& mine) {
  if constexpr (First < End) {
    Max<T> peak{mine.peak};
    merge_lanes<First, End>(peak);
    raise_max(mine, peak.value);
    Sum<T> total{mine.total};
    merge_lanes<First, End>(total);
    mine.total = total.value;
  }
}

// Gives every lane the merge of Count states, which `state_at` reads.
template <int Count, class Accumulator, class Read>
FW_INLINE void merge_listed(Accumulator& mine, Read state_at) {
  constexpr int kSlots = Count > 16 ? 32 : Count > 8 ? 16 : Count > 4 ? 8 : Count > 2 ? 4 : 2;
  const u32 slot = thread_index() % kSlots;
  mine =
      state_at(slot < Count ? slot : 0).zip(Accumulator::start(), [&](auto stored, auto neutral) {
        return slot < Count ? stored : neutral;
      });
  merge_lanes<1, kSlots>(mine);
}

// A merge across the warps of a row has two halves, with a barrier between them.
template <int Warps, class Accumulator>
FW_INLINE void post_warp(Accumulator& mine, Accumulator (&of_warp)[Warps]) {
  merge_lanes<1, 32>(mine);
  if (thread_index() % 32 == 0) of_warp[thread_index() / 32 % Warps] = mine;
}
template <int Warps, class Accumulator>
FW_INLINE void merge_warps(Accumulator& mine, const Accumulator (&of_warp)[Warps]) {
  merge_listed<Warps>(mine, [&](u32 warp) { return of_warp[warp]; });
}

// Merges across the blocks of a cluster, whose threads already agree within each block.
template <int Blocks, int Words, class... Accumulator>
FW_INLINE void merge_cluster(Mailbox<Blocks, Words>& mailbox, u32 turn, Accumulator&... states) {
  u32 message[Words] = {};
  int place = 0;
  const auto pack = [&](auto x, auto) {
    const u64 bits = encode<decltype(x)>(x);
    message[place++] = u32(bits);
    if constexpr (sizeof x == 8) message[place++] = u32(bits >> 32);
    return x;
  };
  (states.zip(states, pack), ...);
  const auto* messages = mailbox.exchange(message, turn);
  place = 0;
  const auto merge = [&](auto& state) {
    merge_listed<Blocks>(state, [&](u32 block) {
      return state.zip(state, [&](auto x, auto) {
        u64 bits = messages[block][place++];
        if constexpr (sizeof x == 8) bits |= u64(messages[block][place++]) << 32;
        return decode<decltype(x)>(Bits<decltype(x)>(bits));
      });
    });
  };
  (merge(states), ...);
}

// Merges down the columns of a block that has Down rows of Across threads.
template <int Across, int Down, int N, class Accumulator>
FW_INLINE void merge_columns(Accumulator (&mine)[N], void* scratch) {
  FW_UNROLL for (int lane = 0; lane < N; ++lane) merge_lanes<Across, 32>(mine[lane]);
  constexpr int kRowThreads = Across < 32 ? 32 : Across;
  constexpr int kRows = Across * Down / kRowThreads;
  constexpr int kColumns = Across * N;
  auto* table = static_cast<Accumulator*>(scratch);
  const u32 column = thread_index() % Across;
  if (thread_index() % kRowThreads < Across) {
    FW_UNROLL for (int lane = 0; lane < N; ++lane) {
      table[thread_index() / kRowThreads * kColumns + lane * Across + column] = mine[lane];
    }
  }
  barrier();
  for (u32 at = thread_index(); at < kColumns; at += Across * Down) {
    Accumulator total = table[at];
    FW_UNROLL for (int row = 1; row < kRows; ++row) total.merge(table[row * kColumns + at]);
    table[at] = total;
  }
  barrier();
  FW_UNROLL for (int lane = 0; lane < N; ++lane) mine[lane] = table[lane * Across + column];
  barrier();
}

// Stores a vector's states, at an address that is a multiple of their size.
template <int N, class Accumulator>
FW_INLINE void store_states(Accumulator* address, const Accumulator (&states)[N]) {
  using Word = either<sizeof states % sizeof(Words4) == 0, Words4, Accumulator>;
  constexpr int kWords = sizeof states / sizeof(Word);
  union {
    Accumulator own[N];
    Word words[kWords];
  } both;
  FW_ELEMENTS(N) both.own[e] = states[e];
  FW_ELEMENTS(kWords) put(reinterpret_cast<Word*>(address) + e, both.words[e]);
}

// Gives the inclusive scan of each `Width` lanes of a warp.
template <u32 Width, class T, class Combine>
FW_INLINE T scan_warp(T value, Combine combine) {
  const u32 lane = thread_index() % 32;
  FW_UNROLL for (u32 distance = 1; distance < Width; distance *= 2) {
    const T earlier = shuffle(value, (lane - distance) % 32);
    if (lane % Width >= distance) value = combine(earlier, value);
  }
  return value;
}

// Turns the values of a row's threads into their running totals, continuing from `carry`.
template <int Threads, int N, class T, class Rule>
FW_INLINE void scan_row(T (&values)[N], Fold<T, Rule>& carry) {
  constexpr u32 kWidth = Threads < 32 ? Threads : 32;
  const u32 lane = thread_index() % 32;
  FW_UNROLL for (int i = 1; i < N; ++i) values[i] = Rule::combine(values[i - 1], values[i]);
  const T through_mine =
      scan_warp<kWidth>(values[N - 1], [](T a, T b) { return Rule::combine(a, b); });
  const T before_mine = shuffle(through_mine, (lane - 1) % 32);
  T before = carry.value;
  if constexpr (Threads > 32) {
    FW_SHARED T of_warp[Threads / 32];
    if (lane == 31) of_warp[thread_index() / 32] = through_mine;
    barrier();
    FW_UNROLL for (u32 warp = 0; warp < Threads / 32; ++warp) {
      if (warp == thread_index() / 32) before = carry.value;
      carry.add(of_warp[warp]);
    }
    barrier();
  } else {
    carry.add(shuffle(through_mine, lane | (kWidth - 1)));
  }
  if (lane % kWidth != 0) before = Rule::combine(before, before_mine);
  FW_UNROLL for (int i = 0; i < N; ++i) values[i] = Rule::combine(before, values[i]);
}

// Gives the mask of the lanes whose `number`, which is below End, equals this lane's.
template <int End>
FW_INLINE u32 lanes_alike(u32 number) {
  u32 lanes = ~0u;
  FW_UNROLL for (u32 bit = 0; 1u << bit < End; ++bit) {
    // As a word of ones or zeros, a bit takes half the instructions.
    const int own = unknown(unknown(int(number << (31 - bit))) >> 31);
    lanes &= ~(ballot(own != 0) ^ own);
  }
  return lanes;
}

// Adds a term of each lane to the warp's own table. Lanes that share a cell take turns, in order.
template <int Cells>
FW_INLINE void add_in_order(f32* table, bool counts, u32 cell, f32 term) {
  const u32 earlier = lanes_alike<Cells>(cell) & ballot(counts) & ((1u << thread_index() % 32) - 1);
  for (int turns = counts ? count_bits(earlier) : -1; ballot(turns >= 0) != 0; --turns) {
    if (turns == 0) table[cell] += term;
    warp_barrier();
  }
}

// Spreads scatter targets evenly over Owners warps, whatever their stride.
template <u32 Owners>
FW_INLINE u32 owner_of(i64 target) {
  const u32 hash = (u32(target) ^ u32(target >> 32)) * 0x9E3779B1u;
  return u32(u64((hash ^ hash >> 15) * 0x85EBCA6Bu) * Owners >> 32);
}

}  // namespace fw
