// What matrix products need from the hardware, beside primitives.h. Tests swap this file too.
namespace fw {

// The same as start_copy, but after the first `bytes` it writes zeros.
FW_INLINE void start_partial_copy(void* to, const void* from, u32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes));
}

// Four matrices of 8 x 16 bytes, of which each lane of the warp names one row.
template <bool Transposes>
FW_INLINE void load_matrices(u32 (&into)[4], const void* row) {
#define FW_LOAD_MATRICES(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3])               \
               : "r"(shared_address(row))                                                 \
               : "memory")
  if constexpr (Transposes) {
    FW_LOAD_MATRICES(".trans");
  } else {
    FW_LOAD_MATRICES("");
  }
}

FW_INLINE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(f32_from_bits(bits)));
  return bits;
}

// A warp adds the product of 16 and of 8 lines, each 32 bytes deep.
template <class S>
FW_INLINE void multiply_fragments(f32* sums, const u32 (&left)[4], u32 near, u32 far) {
#define FW_MULTIPLY(form)                                                    \
  asm("mma.sync.aligned." form                                               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(near), "r"(far))
  if constexpr (is<S, bf16>) {
    FW_MULTIPLY("m16n8k16.row.col.f32.bf16.bf16");
  } else if constexpr (is<S, f16>) {
    FW_MULTIPLY("m16n8k16.row.col.f32.f16.f16");
  } else {
    FW_MULTIPLY("m16n8k8.row.col.f32.tf32.tf32");
  }
}

// The rest needs sm_90a.

// In shared memory. It opens for each phase once its members and the expected bytes have arrived.
struct Gate {
  u64 state;

  FW_INLINE void set_up(u32 members) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(members)
                 : "memory");
  }
  FW_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  FW_INLINE void arrive_expecting(u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }
  // Phases alternate between 0 and 1. Before the first, that of 1 counts as over.
  FW_INLINE void await(u32 phase) {
    asm volatile(
        "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra "
        "AGAIN;}" ::"r"(shared_address(this)),
        "r"(phase)
        : "memory");
  }
};
FW_INLINE void show_gates_to_copy_engine() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

struct alignas(64) TensorMap {
  u64 words[16];
};
FW_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
// What lies outside the tensor arrives as zeros.
FW_INLINE void start_box_copy(void* to, const TensorMap& map, int x, int y, int z, Gate& gate) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4}], [%5];" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&gate))
      : "memory");
}

// All four warps of a group call these.
template <int Registers>
FW_INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
FW_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
FW_INLINE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FW_INLINE void end_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
FW_INLINE void await_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
#define FW_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FW_NAMES_32 FW_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FW_NAMES_48 FW_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define FW_NAMES_64 FW_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FW_NAMES_96 FW_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FW_NAMES_128 FW_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FW_EIGHT(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                    "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define FW_SUMS_16 FW_EIGHT(0)
#define FW_SUMS_32 FW_SUMS_16, FW_EIGHT(8)
#define FW_SUMS_48 FW_SUMS_32, FW_EIGHT(16)
#define FW_SUMS_64 FW_SUMS_48, FW_EIGHT(24)
#define FW_SUMS_96 FW_SUMS_64, FW_EIGHT(32), FW_EIGHT(40)
#define FW_SUMS_128 FW_SUMS_96, FW_EIGHT(48), FW_EIGHT(56)
#define FW_GROUP_FORM(n, form, operands) \
  asm volatile("{.reg .pred adds; setp.eq.u32 adds, 0, 0; wgmma.mma_async.sync.aligned.m64n" #n form " {" FW_NAMES_##n "}, " operands ";}" \
               : FW_SUMS_##n : "l"(left), "l"(right), "n"(int(TransposesLeft)), "n"(int(TransposesRight)))
#define FW_GROUP_WIDTH(n, factors, transposes) \
  if constexpr (Columns == n && is<S, bf16>) FW_GROUP_FORM(n, "k16.f32.bf16.bf16", factors ", adds, 1, 1, " transposes); \
  if constexpr (Columns == n && is<S, f16>) FW_GROUP_FORM(n, "k16.f32.f16.f16", factors ", adds, 1, 1, " transposes); \
  if constexpr (Columns == n && is<S, f32>) FW_GROUP_FORM(n, "k8.f32.tf32.tf32", factors ", adds, 1, 1");

// A group starts to add the product of 64 and of `Columns` lines, each 32 bytes deep.
template <class S, int Columns, bool TransposesLeft, bool TransposesRight>
FW_INLINE void start_multiply(f32* sums, u64 left, u64 right) {
  FW_GROUP_WIDTH(16, "%8, %9", "%10, %11")
  FW_GROUP_WIDTH(32, "%16, %17", "%18, %19")
  FW_GROUP_WIDTH(48, "%24, %25", "%26, %27")
  FW_GROUP_WIDTH(64, "%32, %33", "%34, %35")
  FW_GROUP_WIDTH(96, "%48, %49", "%50, %51")
  FW_GROUP_WIDTH(128, "%64, %65", "%66, %67")
}
// clang-format on

}  // namespace fw
