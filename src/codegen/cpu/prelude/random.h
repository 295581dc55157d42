// Philox 4x32-10. Neighbouring elements come from one block, so blocks are made 16 at a time and
// kept until an element outside them is asked for.
namespace fw {

template <int Bits, int VectorBytes>
struct RandomStream {
  static constexpr int kBlocks = 16;
  static constexpr int kPerBlock = Bits == 16 ? 8 : 4;
  static constexpr int kElements = kBlocks * kPerBlock;

  i64 first = -2 * kElements;
  i32 elements[kElements];

  // Each word sits in a 64-bit lane, so that one multiplication gives both halves of its product.
  __attribute__((noinline)) void refill(i64 seed, i64 element) {
    constexpr int kLanes = VectorBytes / 8;
    using Words = vec<u64, kLanes>;
    constexpr u64 kLow = 0xffffffffu;
    const auto times = [](Words word, u64 factor) {
#ifdef __AVX2__
      asm("vpmuludq %1, %0, %0" : "+v"(word) : "v"(fill<Words>(factor)));
      return word;
#else
      return (word & kLow) * factor;
#endif
    };
    first = element - element % kPerBlock;
    FW_UNROLL for (int start = 0; start < kBlocks; start += kLanes) {
      const Words block = ramp<Words>(first / kPerBlock + start, 1);
      Words word[4] = {block, block >> 32, {}, {}};
      FW_UNROLL for (u32 round = 0; round < 10; ++round) {
        const Words one = times(word[0], 0xD2511F53u);
        const Words two = times(word[2], 0xCD9E8D57u);
        word[0] = two >> 32 ^ word[1] ^ (u32(seed) + round * 0x9E3779B9u);
        word[2] = one >> 32 ^ word[3] ^ (u32(seed >> 32) + round * 0xBB67AE85u);
        word[1] = two;
        word[3] = one;
      }
      const Words low = (word[0] & kLow) | word[1] << 32;
      const Words high = (word[2] & kLow) | word[3] << 32;
      keep(start, pick<Interleave<kLanes, 0>>(low, high));
      keep(start + kLanes / 2, pick<Interleave<kLanes, 1>>(low, high));
    }
  }

  // `blocks` holds whole blocks as they would lie in memory.
  template <class Words>
  FW_INLINE void keep(int block, Words blocks) {
    if constexpr (Bits == 16) {
      store(elements + block * kPerBlock, convert<i32>((vec<u16, VectorBytes / 2>)blocks));
    } else {
      store(elements + block * kPerBlock, bitcast<i32>((vec<u32, VectorBytes / 4>)blocks >> 8));
    }
  }

  // Gives the elements `element` to `element + N - 1`.
  template <int N>
  FW_INLINE vec<i32, N> at(i64 seed, i64 element) {
    if (element < first || element + N > first + kElements) refill(seed, element);
    return load<N>(elements + (element - first));
  }
};

}  // namespace fw
