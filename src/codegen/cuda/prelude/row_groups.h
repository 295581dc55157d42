namespace fw {

// The first row and the first tile of each group of rows, in shared memory. The rows behind the
// last group make one more, and an entry after that has the totals.
template <int Groups, int TileRows>
struct RowGroups {
  u32* rows;
  u32* first_tiles;

  FW_INLINE explicit RowGroups(char* memory)
      : rows(reinterpret_cast<u32*>(memory)), first_tiles(rows + Groups + 2) {}

  // All threads of the block call this. A running maximum keeps faulty offsets in order.
  template <class EndOf>
  FW_INLINE void tabulate(idx all_rows, EndOf end_of) const {
    const u32 lane = thread_index();
    if (lane < 32) {
      u32 first = 0;
      u32 first_tile = 0;
      if (lane == 0) rows[0] = first_tiles[0] = 0;
      // The loads have a loop of their own, so that they are in flight together.
      u32 ends[Groups / 32 + 1];
      FW_UNROLL for (int i = 0; i <= Groups / 32; ++i) {
        const idx end = end_of(least(i * 32 + lane, Groups - 1));
        ends[i] = i * 32 + lane < Groups ? end : all_rows;
      }
      FW_UNROLL for (int i = 0; i <= Groups / 32; ++i) {
        const auto larger = [](u32 a, u32 b) { return a > b ? a : b; };
        const u32 end = larger(first, scan_warp<32>(ends[i], larger));
        const u32 before = shuffle_word(end, (lane - 1) % 32);
        const u32 own = (end - (lane == 0 ? first : before) + TileRows - 1) / TileRows;
        const u32 end_tile = first_tile + scan_warp<32>(own, [](u32 a, u32 b) { return a + b; });
        const u32 next = i * 32 + lane + 1;
        if (next < Groups + 2) rows[next] = end, first_tiles[next] = end_tile;
        first = shuffle_word(end, 31);
        first_tile = shuffle_word(end_tile, 31);
      }
    }
    barrier();
  }

  FW_INLINE idx tiles() const { return first_tiles[Groups + 1]; }
  FW_INLINE idx owner_of(idx tile) const {
    u32 group = 0;
    FW_UNROLL for (u32 span = Groups + 1; span > 1; span -= span / 2) {
      if (idx(first_tiles[group + span / 2]) <= tile) group += span / 2;
    }
    return group;
  }
  FW_INLINE idx first_row(idx group, idx tile) const {
    return rows[group] + (tile - first_tiles[group]) * TileRows;
  }
  FW_INLINE idx end_row(idx group) const { return rows[group + 1]; }
};

}  // namespace fw
