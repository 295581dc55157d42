// The inner loops of matrix products. A *line* is a row of the left factor, or a column of the
// right.
namespace fw {

// A stage's factor, as a warp reads it.
template <class S, int Pitch, bool IsAlongDepth>
struct Fragments {
  using Element = S;
  const S* start;

  // 16 lines, 32 bytes deep.
  FW_INLINE void load(u32 (&into)[4], u32 line, u32 depth) const {
    const u32 lane = thread_index() % 32;
    if constexpr (IsAlongDepth) {
      load_matrices<false>(
          into, start + (line + lane % 16) * Pitch + depth + lane / 16 * u32(16 / sizeof(S)));
    } else if constexpr (is_half<S>) {
      load_matrices<true>(into,
                          start + (depth + lane / 16 * 8 + lane % 8) * Pitch + line + (lane & 8));
    } else {
      FW_UNROLL for (u32 i = 0; i < 4; ++i) {
        into[i] = fetch<u32>(start + (depth + i / 2 * 4 + lane % 4) * Pitch + line + i % 2 * 8 +
                             lane / 4);
      }
    }
    if constexpr (is<S, f32>) {
      FW_UNROLL for (u32& word : into) word = round_to_tf32(word);
    }
  }
};

template <int Rows, int Columns, int Depth, int WarpsDown, int WarpsAcross, class Left, class Right>
FW_INLINE void multiply_by_warps(f32* sums, Left left, Right right) {
  using S = typename Left::Element;
  constexpr int kDown = Rows / WarpsDown / 16;
  constexpr int kAcross = Columns / WarpsAcross / 16;
  const u32 warp = thread_index() / 32;
  FW_UNROLL for (int depth = 0; depth < Depth; depth += 32 / sizeof(S)) {
    u32 rows[kDown][4];
    FW_UNROLL for (int i = 0; i < kDown; ++i)
        left.load(rows[i], (i * WarpsDown + warp % WarpsDown) * 16, depth);
    FW_UNROLL for (int j = 0; j < kAcross; ++j) {
      u32 columns[4];
      right.load(columns, (warp / WarpsDown * kAcross + j) * 16, depth);
      FW_UNROLL for (int i = 0; i < kDown; ++i) {
        multiply_fragments<S>(sums + (i * kAcross + j) * 8, rows[i], columns[0], columns[2]);
        multiply_fragments<S>(sums + (i * kAcross + j) * 8 + 4, rows[i], columns[1], columns[3]);
      }
    }
  }
}

template <int Count>
struct TensorMaps {
  TensorMap of[Count];
};

// A ring of stages between the warp that fetches and those that multiply, and one result between
// these and the warps that finish. Each thread has its own copy, and follows its own job.
template <int Stages, int StageBytes>
struct Pipeline {
  struct Gates {
    Gate filled[Stages], emptied[Stages], summed, finished;
  };
  static constexpr int kStages = Stages;
  static constexpr u32 kAlignment = 1024;  // After which the swizzle repeats.
  static constexpr int kGateBytes = 256;
  static_assert(sizeof(Gates) <= kGateBytes);

  char* memory = tile_memory() + (-shared_address(tile_memory()) & (kAlignment - 1));
  Gates& gates = *reinterpret_cast<Gates*>(memory + Stages * StageBytes);
  u32 stage = 0;
  u32 phase = 0;
  u32 result_phase = 0;

  template <int Count>
  FW_INLINE Pipeline(const TensorMaps<Count>& maps, u32 multiplying_warps, u32 finishing_warps) {
    const u32 thread = thread_index();
    if (thread < Stages) gates.filled[thread].set_up(1);
    if (thread < Stages) gates.emptied[thread].set_up(multiplying_warps);
    if (thread == 32) gates.summed.set_up(multiplying_warps);
    if (thread == 32) gates.finished.set_up(finishing_warps);
    FW_UNROLL for (const TensorMap& map : maps.of) {
      if (thread == 64) prefetch_map(map);
    }
    show_gates_to_copy_engine();
    barrier();
  }

  FW_INLINE char* current() const { return memory + stage * StageBytes; }
  FW_INLINE void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  FW_INLINE void start_filling(u32 bytes) {
    gates.emptied[stage].await(phase ^ 1);
    gates.filled[stage].arrive_expecting(bytes);
  }
  FW_INLINE void fill(int offset, const TensorMap& map, int x, int y, int z) {
    start_box_copy(current() + offset, map, x, y, z, gates.filled[stage]);
  }
  FW_INLINE void await_stage() { gates.filled[stage].await(phase); }
  FW_INLINE void release(u32 used) {
    if (thread_index() % 32 == 0) gates.emptied[used].arrive();
  }

  template <class S>
  FW_INLINE S* result() const {
    return reinterpret_cast<S*>(memory + Stages * StageBytes + kGateBytes);
  }
  FW_INLINE void await_room_for_result() { gates.finished.await(result_phase ^ 1); }
  FW_INLINE void pass_result() { end_turn_at(gates.summed); }
  FW_INLINE void await_result() { gates.summed.await(result_phase); }
  FW_INLINE void release_result() { end_turn_at(gates.finished); }
  FW_INLINE void end_turn_at(Gate& gate) {
    warp_barrier();
    if (thread_index() % 32 == 0) gate.arrive();
    result_phase ^= 1;
  }
};

// Describes swizzled lines of 128 bytes to a group. Lines that run across the depth come in
// squares of 64.
template <bool IsAlongDepth>
FW_INLINE u64 describe_lines(u32 stage, u32 line, u32 slice) {
  constexpr u64 kSwizzled = u64(1) << 62;
  constexpr u64 kToNextEight = u64(1024 / 16) << 32;
  constexpr u32 kToNextSquare = (IsAlongDepth ? 1 : 64 * 128 / 16) << 16;
  const u32 address =
      stage / 16 + line * (128 / 16) + slice * ((IsAlongDepth ? 32 : 16 * 128) / 16);
  return kSwizzled | kToNextEight | (kToNextSquare + address);
}

template <class S, int Rows, int Columns, bool LeftAlongDepth, bool RightAlongDepth, int Sums,
          class Line>
FW_INLINE void multiply_by_groups(f32 (&sums)[Sums], Line& pipeline, u32 group, idx steps) {
  constexpr int kDown = Sums * 2 / Columns;
  // One instruction must fit into the registers that a thread is launched with.
  constexpr int kWidth = !RightAlongDepth ? (Columns % 128 == 0 ? 128 : 64)
                         : Columns > 128  ? Columns / 2
                                          : Columns;
  // With few stages, it is better to hand each back at once than to keep the multiplies queued.
  constexpr int kPending = Line::kStages > 3 ? 1 : 0;
  u32 previous = 0;
  FW_UNROLL for (f32& sum : sums) sum = computed_now(sum);
  FW_ROLLED for (idx step = 0; step < steps; ++step) {
    pipeline.await_stage();
    const u32 stage = shared_address(pipeline.current());
    begin_multiplies();
    FW_UNROLL for (int slice = 0; slice < 4; ++slice) {
      FW_UNROLL for (int i = 0; i < kDown; ++i) {
        FW_UNROLL for (int column = 0; column < Columns; column += kWidth) {
          start_multiply<S, kWidth, !LeftAlongDepth, !RightAlongDepth>(
              sums + (i * Columns + column) / 2,
              describe_lines<LeftAlongDepth>(stage, i * (Rows / kDown) + group * 64, slice),
              describe_lines<RightAlongDepth>(stage, Rows + column, slice));
        }
      }
    }
    end_multiplies();
    await_multiplies<kPending>();
    if (step >= kPending) pipeline.release(kPending == 0 ? pipeline.stage : previous);
    previous = pipeline.stage;
    pipeline.advance();
  }
  if constexpr (kPending > 0) {
    await_multiplies<0>();
    if (steps > 0) pipeline.release(previous);
  }
  FW_UNROLL for (f32& sum : sums) sum = computed_now(sum);
}

template <class S>
FW_INLINE void store_pair(S* address, const f32* sums) {
  const f32 pair[2] = {sums[0], sums[1]};
  store<2, 2>(address, packed<S>(pair));
}

template <int Parts, int Distance, int N, int Width>
FW_INLINE Pack<f32, N> sum_of_parts(const f32* first) {
  constexpr int kTogether = Parts < 12 ? Parts : 8;
  f32 total[N] = {};
  FW_ROLLED for (int start = 0; start < Parts; start += kTogether) {
    FW_UNROLL for (int part = start; part < start + kTogether; ++part) {
      const auto sums =
          load_if(part < Parts, [&] { return load<N, Width>(first + part * Distance); });
      FW_LANES(N) total[l] += sums[l];
    }
  }
  return packed<f32>(total);
}

// With zeros in the lanes that are not `live`.
template <class S, int N, class Words>
FW_INLINE Pack<S, N> only_lanes(const Words& words, u32 live) {
  Pack<S, N> pack;
  FW_UNROLL for (int i = 0; i < N / per_word<S>; ++i) {
    const u32 low = (live >> (i * per_word<S>)) & 1;
    const u32 high = (live >> ((i + 1) * per_word<S> - 1)) & 1;
    pack.word[i] = words.word_at(i) & (low * 0xffffu | high * 0xffff0000u);
  }
  return pack;
}

}  // namespace fw
