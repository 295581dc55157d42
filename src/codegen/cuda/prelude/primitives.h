// All that a kernel needs from the hardware. Tests swap in a host version of this one file.
namespace fw {

FW_INLINE u32 thread_index() { return threadIdx.x; }
FW_INLINE u32 block_index() { return blockIdx.x; }
FW_INLINE void barrier() { __syncthreads(); }
// Whole warps may return at the start. Barriers then do not wait for them.
FW_INLINE void leave_block() {}
// Every lane of the warp has to take part in these two.
FW_INLINE u32 shuffle_word(u32 word, u32 lane) { return __shfl_sync(0xffffffffu, word, lane); }
FW_INLINE u32 ballot(bool vote) { return __ballot_sync(0xffffffffu, vote); }
FW_INLINE int lowest_bit(u32 bits) { return __ffs(bits) - 1; }

// Each access to global memory passes through here, so that the host version can check it.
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
using Words4 = uint4;
using Words2 = uint2;

template <class T>
FW_INLINE void atomic_add(T* address, T value) {
  atomicAdd(address, value);
}
FW_INLINE void atomic_or(u32* address, u32 bits) { atomicOr(address, bits); }
FW_INLINE void atomic_and(u32* address, u32 bits) { atomicAnd(address, bits); }
template <class Bits>
FW_INLINE Bits compare_and_swap(Bits* address, Bits expected, Bits value) {
  return atomicCAS(address, expected, value);
}

__device__ __noinline__ void raise(const char* message) {
  __assertfail(message, "fusewire kernel", 0, "", sizeof(char));
}

FW_INLINE f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
FW_INLINE u32 bits_of(f32 x) { return __float_as_uint(x); }
FW_INLINE f64 f64_from_bits(u64 bits) { return __longlong_as_double(bits); }
FW_INLINE u64 bits_of(f64 x) { return __double_as_longlong(x); }

// Two values, rounded to nearest even, in the low and the high half of a word.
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

// Within one unit in the last place, for x >= 1.
FW_INLINE f32 rough_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FW_INLINE f32 rsqrt(f32 x) { return ::rsqrtf(x); }
FW_INLINE f64 rsqrt(f64 x) { return ::rsqrt(x); }
#define FW_LIBM(function) ::function

}  // namespace fw
