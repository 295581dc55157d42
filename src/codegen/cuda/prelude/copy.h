// Copies ranges of bytes. Each member of the table has three words: to, from and the length.
namespace fw {

template <int Threads, int Trips, int Members, int Words>
FW_INLINE void copy_ranges(const Table<Members, Words>& table) {
  const u32 member = table.member_of(block_index());
  const u64 to = table.words[3 * member];
  const u64 from = table.words[3 * member + 1];
  const i64 bytes = table.words[3 * member + 2];
  const i64 first = i64(block_index() - table.first_block[member]) * Threads * Trips;
  FW_UNROLL for (int trip = 0; trip < Trips; ++trip) {
    const i64 start = 16 * (first + trip * Threads + thread_index()) - i64(to % 16);
    if (to % 16 == from % 16 && start >= 0 && start + 16 <= bytes) {
      *global(pointer<Words4>(to + start)) = *global(pointer<const Words4>(from + start));
      continue;
    }
    FW_ROLLED for (i64 at = start < 0 ? 0 : start; at < start + 16 && at < bytes; ++at) {
      *global(pointer<u8>(to + at)) = *global(pointer<const u8>(from + at));
    }
  }
}

}  // namespace fw
