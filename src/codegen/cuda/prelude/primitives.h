// All that a kernel needs from the hardware. Hosted CUDA, which tests use, replaces this file.
namespace fw {

FW_INLINE u32 thread_index() { return threadIdx.x; }
FW_INLINE u32 block_index() { return blockIdx.x; }
FW_INLINE void barrier() { __syncthreads(); }
// One warp lets another go on, which then sees what the first wrote. This serves up to 15 warps.
FW_INLINE void pass_turn_to(u32 warp) {
  asm volatile("bar.arrive %0, 64;" ::"r"(warp + 1) : "memory");
}
FW_INLINE void await_turn_of(u32 warp) {
  asm volatile("bar.sync %0, 64;" ::"r"(warp + 1) : "memory");
}
// Whole warps may return at the start. Barriers then do not wait for them.
FW_INLINE void leave_block() {}
// Every lane of the warp has to take part in these three.
FW_INLINE u32 shuffle_word(u32 word, u32 lane) { return __shfl_sync(0xffffffffu, word, lane); }
FW_INLINE u32 ballot(bool vote) { return __ballot_sync(0xffffffffu, vote); }
FW_INLINE void warp_barrier() { __syncwarp(); }
FW_INLINE u32 count_bits(u32 bits) { return __popc(bits); }
FW_INLINE int lowest_bit(u32 bits) { return __ffs(bits) - 1; }

// Each access to global memory passes through here, so that hosted CUDA can check it.
template <class T>
FW_INLINE T* global(T* address) {
  return address;
}
// The compiler sees that a parameter points to global memory. Saying so with
// __cvta_global_to_generic can send NVRTC 13.0 into an endless loop.
template <class T>
FW_INLINE T* pointer(u64 address) {
  return reinterpret_cast<T*>(address);
}
FW_INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}
// The compiler may assume nothing of the result.
FW_INLINE int unknown(int x) {
  asm volatile("" : "+r"(x));
  return x;
}
// The compiler must have computed `x` by this point.
FW_INLINE f32 computed_now(f32 x) {
  asm volatile("" : "+f"(x));
  return x;
}
using Words4 = uint4;
using Words2 = uint2;

FW_INLINE char* dynamic_shared_memory() {
  extern __shared__ uint4 of_launch[];
  return reinterpret_cast<char*>(of_launch);
}
FW_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Copies 16 bytes to shared memory, some time before the wait for its group.
FW_INLINE void cp_async(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}
FW_INLINE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
// Waits for all of this thread's groups but the `Pending` latest.
template <int Pending>
FW_INLINE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// Programmatic dependent launch (PDL): a launch may start before the previous one has ended.
FW_INLINE void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
FW_INLINE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Every block of a cluster opens its mailboxes, announces that, and awaits the others.
FW_INLINE void announce_to_cluster() { asm volatile("barrier.cluster.arrive.relaxed;"); }
FW_INLINE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// This lives in shared memory. It is double-buffered, because a block can be one iteration ahead.
template <int Blocks, int Words>
struct Mailbox {
  using Message = u32[Words];
  u64 arrivals[2];
  Message messages[2][Blocks];

  FW_INLINE void open() {
    if (threadIdx.x >= 2) return;
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
            shared_address(arrivals + threadIdx.x))
        : "memory");
  }
  // Sends the block's message to all blocks, and returns theirs. A barrier must separate two calls.
  FW_INLINE const Message* exchange(const Message& mine, u32 turn) {
    const u32 arrival = shared_address(arrivals + turn % 2);
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrival),
                   "n"(4 * Blocks * Words)
                   : "memory");
    }
    if (threadIdx.x < Blocks) {
      const auto at_peer = [](u32 address) {
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(threadIdx.x));
        return address;
      };
      const u32 slot = at_peer(shared_address(messages[turn % 2][blockIdx.x % Blocks]));
      FW_UNROLL for (int i = 0; i < Words; ++i) {
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                slot + 4 * i),
            "r"(mine[i]), "r"(at_peer(arrival))
            : "memory");
      }
    }
    for (u32 has_arrived = 0; has_arrived == 0;) {
      asm volatile(
          "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
          "p;}"
          : "=r"(has_arrived)
          : "r"(arrival), "r"(turn / 2 % 2)
          : "memory");
    }
    return messages[turn % 2];
  }
};

template <class T>
FW_INLINE void atomic_add(T* address, T value) {
  atomicAdd(address, value);
}
// Needs sm_90.
FW_INLINE void atomic_add_four(f32* address, const f32* x) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(x[0]), "f"(x[1]),
               "f"(x[2]), "f"(x[3]));
}
FW_INLINE void atomic_or(u32* address, u32 bits) { atomicOr(address, bits); }
FW_INLINE void atomic_and(u32* address, u32 bits) { atomicAnd(address, bits); }
template <class Bits>
FW_INLINE Bits compare_and_swap(Bits* address, Bits expected, Bits value) {
  return atomicCAS(address, expected, value);
}

FW_INLINE u32 take_ticket(u32* counter) { return atomicAdd(counter, 1u); }
// These access words that blocks of one launch pass to each other.
FW_INLINE void write_for_others(u64* address, u64 word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(word) : "memory");
}
FW_INLINE u64 read_from_others(const u64* address) {
  u64 word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(address) : "memory");
  return word;
}

// If this could return, every load before a check would have to complete there.
[[noreturn]] __device__ __noinline__ void raise(const char* message) {
  __assertfail(message, "fusewire kernel", 0, "", sizeof(char));
  __trap();
  __builtin_unreachable();
}

FW_INLINE f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
FW_INLINE u32 bits_of(f32 x) { return __float_as_uint(x); }
FW_INLINE f64 f64_from_bits(u64 bits) { return __longlong_as_double(bits); }
FW_INLINE u64 bits_of(f64 x) { return __double_as_longlong(x); }

// Rounds two values to nearest even, into the low and the high half of a word.
FW_INLINE u32 pack_bf16(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  const auto round = [](f32 x) {
    return x != x ? 0x7fffu : (bits_of(x) + 0x7fffu + (bits_of(x) >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}
FW_INLINE u32 pack_f16(f32 low, f32 high) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}
FW_INLINE f32 widen_f16(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// From sm_89 on, one instruction converts two 8-bit floats.
constexpr bool kConvertsFp8 = __CUDA_ARCH__ >= 890;
// Gives both as float16.
template <class S>
FW_INLINE u32 widen_fp8_pair(u16 pair) {
  u32 halves;
  if constexpr (is<S, e4m3>) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if constexpr (is<S, e5m2>) asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}
// What is too large becomes the largest finite number, and a NaN loses its sign.
template <class S>
FW_INLINE u16 saturate_to_fp8_pair(f32 low, f32 high) {
  u16 pair;
  if constexpr (is<S, e4m3>)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  if constexpr (is<S, e5m2>)
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

#if __CUDA_ARCH__ >= 800
FW_INLINE f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FW_INLINE f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// The error is within one unit in the last place, for x >= 1.
FW_INLINE f32 rough_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// The error is within two units in the last place. Subnormal results are zero.
FW_INLINE f32 rough_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FW_INLINE f32 rsqrt(f32 x) { return ::rsqrtf(x); }
FW_INLINE f64 rsqrt(f64 x) { return ::rsqrt(x); }
#define FW_LIBM(function) ::function

}  // namespace fw
