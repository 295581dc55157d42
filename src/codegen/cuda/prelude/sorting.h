// One pass of a stable radix sort, in three launches: count, offset, place. Each block has a range
// of the items in the first and the last.
namespace fw {

template <int Bins, int Divisor, int Blocks, int Warps>
struct SortPass {
  u32* counts;  // Indexed by block and bin. The second launch turns them into offsets in the bin.
  u32 items;

  static FW_INLINE u32 bin_of(u32 key) { return key / Divisor % Bins; }
  FW_INLINE u32* totals() const { return counts + Blocks * Bins; }
  FW_INLINE u32 items_of_warp() const {
    return (items + 32 * Blocks * Warps - 1) / (32 * Blocks * Warps) * 32;
  }
  FW_INLINE u32 start_of(u32 warp) const { return u32(least(warp * items_of_warp(), items)); }

  template <int Threads, class KeyAt>
  FW_INLINE void count(u32 block, KeyAt key_at) const {
    auto* table = reinterpret_cast<u32*>(dynamic_shared_memory());
    for (u32 bin = thread_index(); bin < Bins; bin += Threads) table[bin] = 0;
    barrier();
    const u32 end = start_of((block + 1) * Warps);
    FW_ROLLED for (u32 at = start_of(block * Warps) + thread_index(); at < end; at += 4 * Threads) {
      u32 keys[4];
      key_at(keys, at, Threads, end);
      FW_UNROLL for (int i = 0; i < 4; ++i) {
        if (at + i * Threads < end) atomic_add(table + bin_of(keys[i]), 1u);
      }
    }
    barrier();
    for (u32 bin = thread_index(); bin < Bins; bin += Threads)
      put(counts + block * Bins + bin, table[bin]);
  }

  // A block takes 32 bins, and each of its warps some of their counts.
  FW_INLINE void offset(u32 block) const {
    constexpr int kEach = (Blocks + Warps - 1) / Warps;
    auto* of_warp = reinterpret_cast<u32(*)[32]>(dynamic_shared_memory());
    const u32 warp = thread_index() / 32;
    const u32 bin = block * 32 + thread_index() % 32;
    const auto exists = [&](int i) { return bin < Bins && warp * kEach + i < Blocks; };
    u32 own[kEach];
    u32 running = 0;
    FW_UNROLL for (int i = 0; i < kEach; ++i) {
      running += own[i] = exists(i) ? fetch<u32>(counts + (warp * kEach + i) * Bins + bin) : 0;
    }
    of_warp[warp][thread_index() % 32] = running;
    barrier();
    running = 0;
    for (u32 earlier = 0; earlier < warp; ++earlier)
      running += of_warp[earlier][thread_index() % 32];
    FW_UNROLL for (int i = 0; i < kEach; ++i) {
      if (exists(i)) put(counts + (warp * kEach + i) * Bins + bin, running);
      running += own[i];
    }
    if (warp == Warps - 1 && bin < Bins) put(totals() + bin, running);
  }

  // With no `positions`, the items are in input order. `sorted_keys` and `starts` may be null.
  FW_INLINE void place(u32 block, const u32* keys, const u32* positions, u32* sorted_keys,
                       u32* sorted_positions, u32* starts) const {
    constexpr int kAhead = 8;
    auto* table = reinterpret_cast<u32(*)[Bins]>(dynamic_shared_memory());
    u32* mine = table[thread_index() / 32];
    const u32 lane = thread_index() % 32;
    const u32 begin = start_of(block * Warps + thread_index() / 32);
    const u32 end = start_of(block * Warps + thread_index() / 32 + 1);
    const auto for_each_item = [&](auto visit) {
      FW_ROLLED for (u32 first = begin + lane; first - lane < end; first += 32 * kAhead) {
        u32 key[kAhead], position[kAhead];
        FW_UNROLL for (int i = 0; i < kAhead; ++i) {
          const u32 at = u32(least(first + 32 * i, end - 1));
          key[i] = fetch<u32>(keys + at);
          position[i] = positions != nullptr ? fetch<u32>(positions + at) : at;
        }
        FW_UNROLL for (int i = 0; i < kAhead; ++i) visit(first + 32 * i < end, key[i], position[i]);
      }
    };
    for (u32 bin = lane; bin < Bins; bin += 32) mine[bin] = 0;
    warp_barrier();
    for_each_item([&](bool exists, u32 key, u32) {
      if (exists) atomic_add(mine + bin_of(key), 1u);
    });
    counts_to_places(block, table, starts);
    for_each_item([&](bool exists, u32 key, u32 position) {
      const u32 peers = lanes_alike<Bins>(bin_of(key)) & ballot(exists);
      const u32 earlier = count_bits(peers & ((1u << lane) - 1));
      const u32 to = mine[bin_of(key)] + earlier;
      warp_barrier();
      if (exists && earlier == 0) mine[bin_of(key)] = to + count_bits(peers);
      warp_barrier();
      if (exists) put(sorted_positions + to, position);
      if (exists && sorted_keys != nullptr) put(sorted_keys + to, key);
    });
  }

  // Turns each warp's count of a bin into the output position of its first item there.
  FW_INLINE void counts_to_places(u32 block, u32 (*table)[Bins], u32* starts) const {
    constexpr int kEach = (Bins + 32 * Warps - 1) / (32 * Warps);
    const u32 first = thread_index() * kEach;
    u32 total[kEach], through[kEach], before[kEach];
    FW_UNROLL for (int i = 0; i < kEach; ++i) {
      through[i] = total[i] = first + i < Bins ? fetch<u32>(totals() + first + i) : 0;
      before[i] = first + i < Bins ? fetch<u32>(counts + block * Bins + first + i) : 0;
    }
    auto carry = Sum<u32>::start();
    scan_row<32 * Warps>(through, carry);
    FW_UNROLL for (int i = 0; i < kEach; ++i) {
      if (first + i >= Bins) break;
      if (starts != nullptr && block == 0) put(starts + first + i, through[i] - total[i]);
      u32 running = through[i] - total[i] + before[i];
      FW_UNROLL for (int warp = 0; warp < Warps; ++warp) {
        const u32 own = table[warp][first + i];
        table[warp][first + i] = running;
        running += own;
      }
    }
    barrier();
  }
};

// Counts the sorted keys that are below `key`.
FW_INLINE u32 count_below(const u32* keys, u32 items, u32 key) {
  u32 low = 0;
  for (u32 span = items; span > 0; span /= 2) {
    if (fetch<u32>(keys + low + (span - 1) / 2) < key) low += (span + 1) / 2;
  }
  return low;
}

}  // namespace fw
