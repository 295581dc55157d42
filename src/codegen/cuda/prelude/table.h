// The parameter of a pack. Members with no work have no blocks.
namespace fw {

template <int Members, int Words>
struct Table {
  u32 first_block[Members / 2 * 2 + 2];
  u64 words[Words];

  FW_INLINE u32 member_of(u32 block) const {
    u32 member = 0;
    FW_UNROLL for (u32 span = Members; span > 1; span -= span / 2) {
      if (first_block[member + span / 2] <= block) member += span / 2;
    }
    return member;
  }
};

}  // namespace fw
