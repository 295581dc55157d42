// The host version of src/codegen/cuda/prelude/matmul_primitives.h. matmul.cpp defines these
// functions. `type` is 0 for bf16, 1 for f16, 2 for TF32, 3 for e4m3 and 4 for e5m2. A right
// operand of FP8 has its own type in the next byte.
extern "C" {
void hosted_ldmatrix(unsigned* into, const void* row, bool transposes);
unsigned hosted_round_to_tf32(unsigned bits);
void hosted_mma_sync(int type, float* acc, const unsigned* left, unsigned near, unsigned far);
unsigned hosted_shared_address(const void* pointer);
void hosted_mbarrier_init(void* mbarrier, unsigned members);
void hosted_arrive(void* mbarrier, unsigned expected_bytes);
void hosted_mbarrier_wait(void* mbarrier, unsigned phase);
void hosted_tma_load(void* to, const void* map, int x, int y, int z, void* mbarrier);
void hosted_wgmma(int type, int columns, float* acc, unsigned long long left,
                  unsigned long long right, bool transposes_left, bool transposes_right, bool adds);
void hosted_wgmma_from_registers(int type, int columns, float* acc, const unsigned* left,
                                 unsigned long long right);
void hosted_wgmma_commit();
void hosted_wgmma_wait(int pending);
}

namespace fw {

template <class S>
constexpr int hosted_type = is<S, bf16>   ? 0
                            : is<S, f16>  ? 1
                            : is<S, f32>  ? 2
                            : is<S, e4m3> ? 3
                                          : 4;
template <class Left, class Right>
constexpr int hosted_type<Fp8Operands<Left, Right>> = hosted_type<Left> + 256 * hosted_type<Right>;

inline void cp_async_zfill(void* to, const void* from, u32 bytes) {
  hosted_cp_async(to, from, bytes);
}
template <bool Transposes>
void ldmatrix(u32 (&into)[4], const void* row) {
  hosted_ldmatrix(into, row, Transposes);
}
// Rounding to float32 first changes nothing for the sums and products that kernels ask for.
template <class S>
u32 fma_of_pair(u32 a, u32 b, u32 c) {
  const auto result = [&](int shift) {
    const auto half = [&](u32 word) {
      return is<S, bf16> ? f32_from_bits(word >> shift << 16) : widen_f16(u16(word >> shift));
    };
    return __builtin_fmaf(half(a), half(b), half(c));
  };
  return (is<S, bf16> ? pack_bf16 : pack_f16)(result(0), result(16));
}
inline u32 and_xor(u32 a, u32 b, u32 c) { return (a & b) ^ c; }
inline void scheduling_fence() {}
inline f32 very_rough_tanh(f32 x) { return __builtin_tanhf(x); }
inline u32 round_to_tf32(u32 bits) { return hosted_round_to_tf32(bits); }
template <class S>
void mma_sync(f32* acc, const u32 (&left)[4], u32 near, u32 far) {
  hosted_mma_sync(hosted_type<S>, acc, left, near, far);
}

inline u32 shared_address(const void* pointer) { return hosted_shared_address(pointer); }
struct MBarrier {
  u64 state;

  void set_up(u32 members) { hosted_mbarrier_init(this, members); }
  void arrive() { hosted_arrive(this, 0); }
  void expect_copies() { cp_async_commit(), cp_async_wait<0>(); }
  void arrive_expecting(u32 bytes) { hosted_arrive(this, bytes); }
  void await(u32 phase) { hosted_mbarrier_wait(this, phase); }
};
inline void fence_mbarrier_init() {}

struct TensorMap {
  u64 words[16];
};
inline void prefetch_map(const TensorMap& /*map*/) {}
inline void tma_load(void* to, const TensorMap& map, int x, int y, int z, MBarrier& mbarrier) {
  hosted_tma_load(to, &map, x, y, z, &mbarrier);
}

template <int Registers>
void setmaxnreg_inc() {}
template <int Registers>
void setmaxnreg_dec() {}
inline void wgmma_fence() {}
inline void wgmma_commit() { hosted_wgmma_commit(); }
template <int Pending>
void wgmma_wait() {
  hosted_wgmma_wait(Pending);
}
template <class S, int N, bool TransposesLeft, bool TransposesRight, bool Adds = true>
void wgmma(f32* acc, u64 left, u64 right) {
  hosted_wgmma(hosted_type<S>, N, acc, left, right, TransposesLeft, TransposesRight, Adds);
}
template <class S, int N>
void wgmma_from_registers(f32* acc, const u32* left, u64 right) {
  hosted_wgmma_from_registers(hosted_type<S>, N, acc, left, right);
}

}  // namespace fw
