// The inner loops of matmuls. A *line* is a row of the left operand, or a column of the right.
namespace fw {

// Gives the offset of a line's 16-byte chunk, if lines have no padding. Any eight lines in a row
// then have that chunk on different banks.
template <class S, int Pitch>
FW_INLINE u32 swizzled(u32 line, u32 chunk) {
  constexpr u32 kChunks = Pitch * sizeof(S) / 16;
  const u32 key = kChunks >= 8 ? line % 8 : line * kChunks / 8 % kChunks;
  return line * Pitch + (chunk ^ key) * u32(16 / sizeof(S));
}

// One operand of a pipeline stage, as a warp reads it.
template <class S, int Pitch, bool IsKMajor, bool IsSwizzled = false>
struct Fragments {
  using Element = S;
  const S* start;

  // Loads 16 lines, with 32 bytes of K each. mma.sync takes the right operand's four quarters K
  // first, and the left one's lines first.
  template <bool IsRight>
  FW_INLINE void load(u32 (&into)[4], u32 line, u32 depth) const {
    const auto quarter = [](u32 i) { return IsRight ? i / 2 + i % 2 * 2 : i; };
    const u32 lane = quarter(thread_index() % 32 / 8) * 8 + thread_index() % 8;
    if constexpr (IsSwizzled) {
      ldmatrix<false>(into,
                      start + line * Pitch +
                          swizzled<S, Pitch>(lane % 16, depth * u32(sizeof(S)) / 16 + lane / 16));
    } else if constexpr (IsKMajor) {
      ldmatrix<false>(into,
                      start + (line + lane % 16) * Pitch + depth + lane / 16 * u32(16 / sizeof(S)));
    } else if constexpr (is_half<S>) {
      ldmatrix<true>(into, start + (depth + lane / 16 * 8 + lane % 8) * Pitch + line + (lane & 8));
    } else {
      FW_UNROLL for (u32 i = 0; i < 4; ++i) {
        into[quarter(i)] = fetch<u32>(start + (depth + i / 2 * 4 + lane % 4) * Pitch + line +
                                      i % 2 * 8 + thread_index() % 32 / 4);
      }
    }
    if constexpr (is<S, f32>) {
      FW_UNROLL for (u32& word : into) word = round_to_tf32(word);
    }
  }
};

// A warp's fragments of both operands, for 32 bytes of K.
template <int M, int N, int WarpsM, int WarpsN, class Left, class Right>
struct WarpFragments {
  static constexpr int kDown = M / WarpsM / 16;
  static constexpr int kAcross = N / WarpsN / 16;
  u32 rows[kDown][4];
  u32 columns[kAcross][4];

  FW_INLINE WarpFragments(Left left, Right right, u32 stage, u32 depth) {
    const u32 warp = thread_index() / 32;
    left.start += stage;
    right.start += stage;
    FW_UNROLL for (int i = 0; i < kDown; ++i)
        left.template load<false>(rows[i], (i * WarpsM + warp % WarpsM) * 16, depth);
    FW_UNROLL for (int j = 0; j < kAcross; ++j)
        right.template load<true>(columns[j], (warp / WarpsM * kAcross + j) * 16, depth);
  }

  FW_INLINE void multiply(f32* acc) const {
    using S = typename Left::Element;
    FW_UNROLL for (int j = 0; j < kAcross; ++j) {
      FW_UNROLL for (int i = 0; i < kDown; ++i) {
        mma_sync<S>(acc + (i * kAcross + j) * 8, rows[i], columns[j][0], columns[j][1]);
        mma_sync<S>(acc + (i * kAcross + j) * 8 + 4, rows[i], columns[j][2], columns[j][3]);
      }
    }
  }
};

// Multiplies one stage.
template <int M, int N, int K, int WarpsM, int WarpsN, class Left, class Right>
FW_INLINE void matmul_by_mma_sync(f32* acc, Left left, Right right) {
  FW_UNROLL for (int depth = 0; depth < K; depth += 32 / sizeof(typename Left::Element))
      WarpFragments<M, N, WarpsM, WarpsN, Left, Right>(left, right, 0, depth)
          .multiply(acc);
}

// The whole main loop, for operands that cp.async brings. Fragments are double-buffered across the
// barrier, so the tensor cores never wait for it. `fetch` takes a step and its stage's offset.
template <int M, int N, int K, int WarpsM, int WarpsN, int Stages, int StageElements, class Left,
          class Right, class Fetch>
FW_INLINE void matmul_by_stages(f32* acc, Left left, Right right, idx steps, Fetch fetch) {
  using Fragments = WarpFragments<M, N, WarpsM, WarpsN, Left, Right>;
  constexpr int kSlice = 32 / sizeof(typename Left::Element);
  FW_ROLLED for (int step = 0; step < Stages - 1; ++step) {
    if (step < steps) fetch(step, step * StageElements);
    cp_async_commit();
  }
  cp_async_wait<Stages - 2>();
  barrier();
  Fragments next(left, right, 0, 0);
  u32 reading = 0;
  u32 writing = (Stages - 1) * StageElements;
  idx step = 0;
  // The steps that fetch have a loop of their own, so that no branch parts copies from multiplies.
  FW_UNROLL for (int is_draining = 0; is_draining < 2; ++is_draining) {
    FW_ROLLED for (; step < steps - (is_draining ? 0 : Stages - 1); ++step) {
      FW_UNROLL for (int depth = kSlice; depth <= K; depth += kSlice) {
        const Fragments now = next;
        if (depth < K) next = Fragments(left, right, reading, depth);
        if (depth == kSlice) {
          if (!is_draining) fetch(step + Stages - 1, writing);
          cp_async_commit();
        }
        if (depth == K) {
          cp_async_wait<Stages - 2>();
          barrier();
          writing = reading;
          reading = reading == (Stages - 1) * StageElements ? 0 : reading + StageElements;
          next = Fragments(left, right, reading, 0);
        }
        now.multiply(acc);
      }
    }
  }
}

FW_INLINE idx bound_within(i64 bound, idx most) {
  return idx(bound < 0 ? 0 : bound < most ? bound : most);
}

template <int Count>
struct TensorMaps {
  TensorMap of[Count];
};

// A ring of stages between the TMA warp and the MMA warps, and one result tile between these and
// the epilogue warps. Each thread has its own copy of this struct, and follows its own role.
template <int Stages, int StageBytes>
struct Pipeline {
  struct MBarriers {
    MBarrier full[Stages], empty[Stages], summed, finished;
  };
  static constexpr int kStages = Stages;
  static constexpr u32 kAlignment = 1024;  // The swizzle repeats after so many bytes.
  static constexpr int kMBarrierBytes = 256;
  static_assert(sizeof(MBarriers) <= kMBarrierBytes);

  char* memory =
      dynamic_shared_memory() + (-shared_address(dynamic_shared_memory()) & (kAlignment - 1));
  MBarriers& mbarriers = *reinterpret_cast<MBarriers*>(memory + Stages * StageBytes);
  u32 stage = 0;
  u32 phase = 0;
  u32 result_phase = 0;

  template <int Count>
  FW_INLINE Pipeline(const TensorMaps<Count>& maps, u32 mma_warps, u32 epilogue_warps) {
    const u32 thread = thread_index();
    if (thread < Stages) mbarriers.full[thread].set_up(1);
    if (thread < Stages) mbarriers.empty[thread].set_up(mma_warps);
    if (thread == 32) mbarriers.summed.set_up(32 * mma_warps);
    if (thread == 32) mbarriers.finished.set_up(32 * epilogue_warps);
    FW_UNROLL for (const TensorMap& map : maps.of) {
      if (thread == 64) prefetch_map(map);
    }
    fence_mbarrier_init();
    barrier();
  }

  FW_INLINE char* current() const { return memory + stage * StageBytes; }
  FW_INLINE void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  FW_INLINE void start_filling(u32 bytes) {
    mbarriers.empty[stage].await(phase ^ 1);
    mbarriers.full[stage].arrive_expecting(bytes);
  }
  FW_INLINE void fill(int offset, const TensorMap& map, int x, int y, int z) {
    tma_load(current() + offset, map, x, y, z, mbarriers.full[stage]);
  }
  FW_INLINE void await_stage() { mbarriers.full[stage].await(phase); }
  FW_INLINE void release(u32 used) {
    if (thread_index() % 32 == 0) mbarriers.empty[used].arrive();
  }

  template <class S>
  FW_INLINE S* result() const {
    return reinterpret_cast<S*>(memory + Stages * StageBytes + kMBarrierBytes);
  }
  FW_INLINE void await_room_for_result() { mbarriers.finished.await(result_phase ^ 1); }
  FW_INLINE void pass_result() { hand_over_at(mbarriers.summed); }
  FW_INLINE void await_result() { mbarriers.summed.await(result_phase); }
  FW_INLINE void release_result() { hand_over_at(mbarriers.finished); }
  FW_INLINE void hand_over_at(MBarrier& mbarrier) {
    mbarrier.arrive();
    result_phase ^= 1;
  }
};

// Describes swizzled lines of 128 bytes to wgmma. An MN-major operand comes in squares of 64.
template <bool IsKMajor>
FW_INLINE u64 wgmma_descriptor(u32 stage, u32 line, u32 slice) {
  constexpr u64 kSwizzled = u64(1) << 62;
  constexpr u64 kToNextEight = u64(1024 / 16) << 32;
  constexpr u32 kToNextSquare = (IsKMajor ? 1 : 64 * 128 / 16) << 16;
  const u32 address = stage / 16 + line * (128 / 16) + slice * ((IsKMajor ? 32 : 16 * 128) / 16);
  return kSwizzled | kToNextEight | (kToNextSquare + address);
}

// Starts to multiply one stage. Unless it `Adds`, the sums take the place of what `acc` holds.
template <class S, int M, int N, bool IsAKMajor, bool IsBKMajor, bool Adds, int Accumulators>
FW_INLINE void multiply_stage(f32 (&acc)[Accumulators], u32 stage, u32 group) {
  constexpr int kDown = Accumulators * 2 / N;
  // One instruction must fit into the registers that a thread is launched with.
  constexpr int kWidth = !IsBKMajor ? (N % 128 == 0 ? 128 : 64) : N > 128 ? N / 2 : N;
  wgmma_fence();
  FW_UNROLL for (int slice = 0; slice < 4; ++slice) {
    FW_UNROLL for (int i = 0; i < kDown; ++i) {
      FW_UNROLL for (int column = 0; column < N; column += kWidth) {
        f32* own = acc + (i * N + column) / 2;
        const u64 left = wgmma_descriptor<IsAKMajor>(stage, i * (M / kDown) + group * 64, slice);
        const u64 right = wgmma_descriptor<IsBKMajor>(stage, M + column, slice);
        slice == 0 ? wgmma<S, kWidth, !IsAKMajor, !IsBKMajor, Adds>(own, left, right)
                   : wgmma<S, kWidth, !IsAKMajor, !IsBKMajor>(own, left, right);
      }
    }
  }
  wgmma_commit();
}

// While one warpgroup adds a step's sums to its totals, the other has the tensor cores.
template <class S, int M, int N, bool IsAKMajor, bool IsBKMajor, int Accumulators, class Line>
FW_INLINE void promoted_matmul_by_wgmma(f32 (&acc)[Accumulators], Line& pipeline, u32 group,
                                        idx steps) {
  f32 sums[Accumulators] = {};
  FW_ROLLED for (idx step = 0; step < steps; ++step) {
    pipeline.await_stage();
    FW_UNROLL for (f32& sum : sums) sum = computed_now(sum);
    multiply_stage<S, M, N, IsAKMajor, IsBKMajor, false>(sums, shared_address(pipeline.current()),
                                                         group);
    wgmma_wait<0>();
    pipeline.release(pipeline.stage);
    pipeline.advance();
    FW_ELEMENTS(Accumulators) acc[e] += sums[e] = computed_now(sums[e]);
  }
}

template <class S, int M, int N, bool IsAKMajor, bool IsBKMajor, int Accumulators, class Line>
FW_INLINE void matmul_by_wgmma(f32 (&acc)[Accumulators], Line& pipeline, u32 group, idx steps) {
  // With few stages, it is better to hand each back at once than to keep the multiplies queued.
  constexpr int kPending = Line::kStages > 3 ? 1 : 0;
  u32 previous = 0;
  FW_UNROLL for (f32& sum : acc) sum = computed_now(sum);
  FW_ROLLED for (idx step = 0; step < steps; ++step) {
    pipeline.await_stage();
    multiply_stage<S, M, N, IsAKMajor, IsBKMajor, true>(acc, shared_address(pipeline.current()),
                                                        group);
    wgmma_wait<kPending>();
    if (step >= kPending) pipeline.release(kPending == 0 ? pipeline.stage : previous);
    previous = pipeline.stage;
    pipeline.advance();
  }
  if constexpr (kPending > 0) {
    wgmma_wait<0>();
    if (steps > 0) pipeline.release(previous);
  }
  FW_UNROLL for (f32& sum : acc) sum = computed_now(sum);
}

template <class S>
FW_INLINE void store_pair(S* address, const f32* acc) {
  const f32 pair[2] = {acc[0], acc[1]};
  store<2, 2>(address, packed<S>(pair));
}

template <int Parts, int Distance, int N, int Width>
FW_INLINE Pack<f32, N> sum_split_k(const f32* first) {
  constexpr int kTogether = Parts < 12 ? Parts : 8;
  f32 total[N] = {};
  FW_ROLLED for (int start = 0; start < Parts; start += kTogether) {
    FW_UNROLL for (int part = start; part < start + kTogether; ++part) {
      const auto acc =
          load_if(part < Parts, [&] { return load<N, Width>(first + part * Distance); });
      FW_ELEMENTS(N) total[e] += acc[e];
    }
  }
  return packed<f32>(total);
}

// Zeroes the elements that are not `live`.
template <class S, int N, class Words>
FW_INLINE Pack<S, N> only_elements(const Words& words, u32 live) {
  Pack<S, N> pack;
  FW_UNROLL for (int i = 0; i < N / per_word<S>; ++i) {
    const u32 low = (live >> (i * per_word<S>)) & 1;
    const u32 high = (live >> ((i + 1) * per_word<S> - 1)) & 1;
    pack.word[i] = words.word_at(i) & (low * 0xffffu | high * 0xffff0000u);
  }
  return pack;
}

// Multiplies columns lane / 4 and 8 + lane / 4 by row lane / 4, which so fill the instruction's
// longer side. Four lanes share a line's K.
template <class S, int N>
FW_INLINE void multiply_packs(f32* acc, const Pack<S, N>& near, const Pack<S, N>& far,
                              const Pack<S, N>& row) {
  FW_UNROLL for (int i = 0; i < N / 2; i += 2) {
    mma_sync<S>(acc, {near.word[i], far.word[i], near.word[i + 1], far.word[i + 1]}, row.word[i],
                row.word[i + 1]);
  }
}

// A streamed matmul's left operand in shared memory. A lane takes Depth elements at a time, in
// pieces of eight, and four lanes' pieces lie side by side.
template <class S, int Depth, int Pitch>
struct KeptRows {
  static constexpr u32 kPieces = Depth / 8;
  S* start;

  FW_INLINE S* at(u32 row, u32 part, u32 piece) const {
    return start + row * Pitch + (part / 4 * kPieces + piece) * 32 + part % 4 * 8;
  }
  // Elements that lie kPieces apart become neighbours, as they are in the right operand.
  template <class Words>
  FW_INLINE void keep(u32 row, u32 vector, const Words& words) const {
    Pack<S, 8> paired = {};
    FW_ELEMENTS(8) {
      const int source =
          e / (2 * kPieces) * (2 * kPieces) + e % (2 * kPieces) / 2 + e % 2 * kPieces;
      paired.set(e, bits_of_lane<S>(words, source));
    }
    store<8, 8>(at(row, vector / kPieces, vector % kPieces), paired);
  }
  FW_INLINE Pack<S, Depth> part(u32 row, u32 number) const {
    Pack<S, Depth> pack;
    FW_UNROLL for (u32 piece = 0; piece < kPieces; ++piece) {
      const auto eight = load<8, 8>(at(row, number, piece));
      FW_ELEMENTS(4) pack.word[4 * piece + e] = eight.word[e];
    }
    return pack;
  }
};

// Each warp has a tile of its own in `result`.
template <int M, int N, int Pitch>
FW_INLINE void store_sums_of_warp(f32* result, const f32* acc) {
  const u32 lane = thread_index() % 32;
  result += (thread_index() / 32 * M + lane % 4 * 2) * Pitch + lane / 4;
  FW_UNROLL for (int column = 0; column < N; column += 8) {
    FW_UNROLL for (int row = 0; row < M; row += 8) {
      const f32* pair = acc + (column / 16 * M + row) / 2 + column % 16 / 4;
      FW_ELEMENTS(2) write(result + (row + e) * Pitch + column, pair[e]);
    }
  }
}

}  // namespace fw
