// What matmuls need from the hardware, beside primitives.h. Hosted CUDA replaces this file too.
namespace fw {

// Copies like cp_async, but writes zeros after the first `bytes`.
FW_INLINE void cp_async_zfill(void* to, const void* from, u32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes));
}

// Loads four matrices of 8 x 16 bytes, of which each lane of the warp names one row.
template <bool Transposes>
FW_INLINE void ldmatrix(u32 (&into)[4], const void* row) {
#define FW_LDMATRIX(form)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3])               \
               : "r"(shared_address(row))                                                 \
               : "memory")
  if constexpr (Transposes) {
    FW_LDMATRIX(".trans");
  } else {
    FW_LDMATRIX("");
  }
}

// Each word holds two halves. Each result is rounded once, to nearest even.
template <class S>
FW_INLINE u32 fma_of_pair(u32 a, u32 b, u32 c) {
  if constexpr (is<S, bf16>) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  if constexpr (is<S, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Gives (a & b) ^ c. With two constants the compiler would take two instructions.
FW_INLINE u32 and_xor(u32 a, u32 b, u32 c) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// The assembler moves no instruction across this event, which only a profiler sees.
FW_INLINE void scheduling_fence() { asm volatile("pmevent 0;" ::: "memory"); }

// The relative error is below 2^-10.
FW_INLINE f32 very_rough_tanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

FW_INLINE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(f32_from_bits(bits)));
  return bits;
}

// A warp accumulates a 16 x 8 matmul over 32 bytes of K.
template <class S>
FW_INLINE void mma_sync(f32* acc, const u32 (&left)[4], u32 near, u32 far) {
#define FW_MMA_SYNC(form)                                                    \
  asm("mma.sync.aligned." form                                               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(near), "r"(far))
  if constexpr (is<S, bf16>) {
    FW_MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16");
  } else if constexpr (is<S, f16>) {
    FW_MMA_SYNC("m16n8k16.row.col.f32.f16.f16");
  } else {
    FW_MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32");
  }
}

// This lives in shared memory. A phase ends once its members and the expected bytes have arrived.
struct MBarrier {
  u64 state;

  FW_INLINE void set_up(u32 members) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(members)
                 : "memory");
  }
  FW_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // The phase then also waits for what this thread has started with cp.async.
  FW_INLINE void expect_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }
  FW_INLINE void arrive_expecting(u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }
  // Phases alternate between 0 and 1. At the start, phase 1 counts as complete.
  FW_INLINE void await(u32 phase) {
#if __CUDA_ARCH__ >= 900
#define FW_POLL "mbarrier.try_wait"
#else
#define FW_POLL "mbarrier.test_wait"
#endif
    asm volatile("{.reg .pred p; AGAIN: " FW_POLL
                 ".parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(shared_address(this)),
                 "r"(phase)
                 : "memory");
  }
};
// The rest needs sm_90a, as does arrive_expecting.

FW_INLINE void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

struct alignas(64) TensorMap {
  u64 words[16];
};
FW_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
// What lies outside the tensor arrives as zeros.
FW_INLINE void tma_load(void* to, const TensorMap& map, int x, int y, int z, MBarrier& mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4}], [%5];" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&mbarrier))
      : "memory");
}

// All four warps of a warpgroup call these.
template <int Registers>
FW_INLINE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
FW_INLINE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
FW_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FW_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
FW_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
#define FW_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FW_NAMES_32 FW_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FW_NAMES_48 FW_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define FW_NAMES_64 FW_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FW_NAMES_80 FW_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define FW_NAMES_96 FW_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define FW_NAMES_112 FW_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define FW_NAMES_128 FW_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FW_EIGHT(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3]), \
                    "+f"(acc[i + 4]), "+f"(acc[i + 5]), "+f"(acc[i + 6]), "+f"(acc[i + 7])
#define FW_SUMS_16 FW_EIGHT(0)
#define FW_SUMS_32 FW_SUMS_16, FW_EIGHT(8)
#define FW_SUMS_48 FW_SUMS_32, FW_EIGHT(16)
#define FW_SUMS_64 FW_SUMS_48, FW_EIGHT(24)
#define FW_SUMS_80 FW_SUMS_64, FW_EIGHT(32)
#define FW_SUMS_96 FW_SUMS_80, FW_EIGHT(40)
#define FW_SUMS_112 FW_SUMS_96, FW_EIGHT(48)
#define FW_SUMS_128 FW_SUMS_112, FW_EIGHT(56)
#define FW_WGMMA_FORM(n, form, adds, operands, ...) \
  asm volatile("{.reg .pred adds; setp.ne.u32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #n form " {" FW_NAMES_##n "}, " operands ";}" \
               : FW_SUMS_##n : __VA_ARGS__)
#define FW_FROM_SHARED "l"(left), "l"(right), "n"(int(TransposesLeft)), "n"(int(TransposesRight)), "n"(int(Adds))
#define FW_WGMMA_FP8(n, a, b, operands, adds) \
  if constexpr (N == n && is<S, Fp8Operands<a, b>>) FW_WGMMA_FORM(n, "k32.f32." #a "." #b, adds, operands ", adds, 1, 1", FW_FROM_SHARED);
#define FW_WGMMA_WIDTH(n, operands, transposes, adds) \
  FW_WGMMA_FP8(n, e4m3, e4m3, operands, adds) FW_WGMMA_FP8(n, e4m3, e5m2, operands, adds) \
  FW_WGMMA_FP8(n, e5m2, e4m3, operands, adds) FW_WGMMA_FP8(n, e5m2, e5m2, operands, adds) \
  if constexpr (N == n && is<S, bf16>) FW_WGMMA_FORM(n, "k16.f32.bf16.bf16", adds, operands ", adds, 1, 1, " transposes, FW_FROM_SHARED); \
  if constexpr (N == n && is<S, f16>) FW_WGMMA_FORM(n, "k16.f32.f16.f16", adds, operands ", adds, 1, 1, " transposes, FW_FROM_SHARED); \
  if constexpr (N == n && is<S, f32>) FW_WGMMA_FORM(n, "k8.f32.tf32.tf32", adds, operands ", adds, 1, 1", FW_FROM_SHARED);

// A warpgroup starts a 64 x N matmul over 32 bytes of K, which it adds to `acc` or puts there.
template <class S, int N, bool TransposesLeft, bool TransposesRight, bool Adds = true>
FW_INLINE void wgmma(f32* acc, u64 left, u64 right) {
  FW_WGMMA_WIDTH(16, "%8, %9", "%10, %11", "%12")
  FW_WGMMA_WIDTH(32, "%16, %17", "%18, %19", "%20")
  FW_WGMMA_WIDTH(48, "%24, %25", "%26, %27", "%28")
  FW_WGMMA_WIDTH(64, "%32, %33", "%34, %35", "%36")
  FW_WGMMA_WIDTH(96, "%48, %49", "%50, %51", "%52")
  FW_WGMMA_WIDTH(128, "%64, %65", "%66, %67", "%68")
}

#define FW_FROM_REGISTERS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)
#define FW_WGMMA_FROM_REGISTERS(n, operands) \
  if constexpr (N == n && is<S, bf16>) FW_WGMMA_FORM(n, "k16.f32.bf16.bf16", "1", operands ", adds, 1, 1, 1", FW_FROM_REGISTERS); \
  if constexpr (N == n && is<S, f16>) FW_WGMMA_FORM(n, "k16.f32.f16.f16", "1", operands ", adds, 1, 1, 1", FW_FROM_REGISTERS);

// Adds such a matmul of four words, laid out as for mma.sync, and an operand that is N-major.
template <class S, int N>
FW_INLINE void wgmma_from_registers(f32* acc, const u32* left, u64 right) {
  FW_WGMMA_FROM_REGISTERS(16, "{%8, %9, %10, %11}, %12")
  FW_WGMMA_FROM_REGISTERS(32, "{%16, %17, %18, %19}, %20")
  FW_WGMMA_FROM_REGISTERS(48, "{%24, %25, %26, %27}, %28")
  FW_WGMMA_FROM_REGISTERS(64, "{%32, %33, %34, %35}, %36")
  FW_WGMMA_FROM_REGISTERS(80, "{%40, %41, %42, %43}, %44")
  FW_WGMMA_FROM_REGISTERS(96, "{%48, %49, %50, %51}, %52")
  FW_WGMMA_FROM_REGISTERS(112, "{%56, %57, %58, %59}, %60")
  FW_WGMMA_FROM_REGISTERS(128, "{%64, %65, %66, %67}, %68")
}
// clang-format on

}  // namespace fw
