// The host version of src/codegen/cuda/prelude/primitives.h. fibers.cpp defines these functions.
extern "C" {
const char* hosted_launch(void (*thread)(void**), void** parameters, long blocks, int threads,
                          int cluster, long dynamic_shared_bytes, char* const* bounds, int ranges);
unsigned hosted_thread_index();
unsigned hosted_block_index();
void hosted_barrier();
void hosted_leave_block();
void hosted_join_turn(unsigned warp, bool waits);
const unsigned* hosted_exchange(unsigned word);
void hosted_check_access(const void* address, unsigned long size, unsigned long alignment);
char* hosted_dynamic_shared_memory();
void hosted_cp_async(void* to, const void* from, unsigned bytes);
void hosted_cp_async_commit();
void hosted_cp_async_wait(int pending);
const void* hosted_exchange_in_cluster(const void* message, unsigned long size);
void hosted_fail(const char* message);
}

namespace fw {

template <class... Parameter>
void call_with(void (*kernel)(Parameter...), void** addresses) {
  struct Call {
    Call(void (*kernel)(Parameter...), Parameter... values) { kernel(values...); }
  };
  Call{kernel, *static_cast<Parameter*>(*addresses++)...};  // Braces evaluate from left to right.
}

template <class First, class... Rest>
constexpr unsigned long first_parameter_bytes(void (*)(First, Rest...)) {
  return sizeof(First);
}

inline u32 thread_index() { return hosted_thread_index(); }
inline u32 block_index() { return hosted_block_index(); }
inline void barrier() { hosted_barrier(); }
inline void pass_turn_to(u32 warp) { hosted_join_turn(warp, false); }
inline void await_turn_of(u32 warp) { hosted_join_turn(warp, true); }
inline void leave_block() { hosted_leave_block(); }
inline u32 shuffle_word(u32 word, u32 lane) { return hosted_exchange(word)[lane % 32]; }
inline u32 ballot(bool vote) {
  const u32* votes = hosted_exchange(vote);
  u32 bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}
inline void warp_barrier() { hosted_exchange(0); }
inline u32 count_bits(u32 bits) {
  u32 count = 0;
  for (; bits != 0; bits &= bits - 1) ++count;
  return count;
}
inline int lowest_bit(u32 bits) { return __builtin_ctz(bits); }

template <class T>
T* global(T* address) {
  hosted_check_access(address, sizeof(T), alignof(T));
  return address;
}
template <class T>
T* pointer(u64 address) {
  return __builtin_bit_cast(T*, address);
}
inline void prefetch(const void* address) { hosted_check_access(address, 1, 1); }
inline int unknown(int x) { return x; }
inline f32 computed_now(f32 x) { return x; }
struct alignas(16) Words4 {
  u32 x, y, z, w;
};
struct alignas(8) Words2 {
  u32 x, y;
};

inline char* dynamic_shared_memory() { return hosted_dynamic_shared_memory(); }
inline void cp_async(void* to, const void* from) { hosted_cp_async(to, from, 16); }
inline void cp_async_commit() { hosted_cp_async_commit(); }
template <int Pending>
void cp_async_wait() {
  hosted_cp_async_wait(Pending);
}

inline void pdl_launch_dependents() {}
inline void pdl_wait() {}
inline void announce_to_cluster() {}
inline void await_cluster() {}
template <int Blocks, int Words>
struct Mailbox {
  using Message = u32[Words];

  void open() {}
  const Message* exchange(const Message& mine, u32 /*turn*/) {
    return static_cast<const Message*>(hosted_exchange_in_cluster(mine, sizeof mine));
  }
};

// Fibers switch only at barriers and shuffles, so these are atomic as they stand.
template <class T>
void atomic_add(T* address, T value) {
  *address += value;
}
inline void atomic_add_four(f32* address, const f32* x) {
  hosted_check_access(address, 16, 16);
  for (int lane = 0; lane < 4; ++lane) address[lane] += x[lane];
}
inline void atomic_or(u32* address, u32 bits) { *address |= bits; }
inline void atomic_and(u32* address, u32 bits) { *address &= bits; }
template <class Bits>
Bits compare_and_swap(Bits* address, Bits expected, Bits value) {
  const Bits seen = *address;
  if (seen == expected) *address = value;
  return seen;
}

inline u32 take_ticket(u32* counter) { return (*counter)++; }
inline void write_for_others(u64* address, u64 word) { *address = word; }
// Blocks run one after the other, so a word that has not been written never will be.
inline u64 read_from_others(const u64* address) {
  if (*address == 0) hosted_fail("a block waits for a later one");
  return *address;
}

inline void raise(const char* message) { hosted_fail(message); }

inline f32 f32_from_bits(u32 bits) { return __builtin_bit_cast(f32, bits); }
inline u32 bits_of(f32 x) { return __builtin_bit_cast(u32, x); }
inline f64 f64_from_bits(u64 bits) { return __builtin_bit_cast(f64, bits); }
inline u64 bits_of(f64 x) { return __builtin_bit_cast(u64, x); }

inline u32 round_to_bf16(f32 x) {
  return x != x ? 0x7fffu : (bits_of(x) + 0x7fffu + (bits_of(x) >> 16 & 1)) >> 16;
}
inline u32 round_to_f16(f32 x) { return __builtin_bit_cast(u16, _Float16(x)); }
inline u32 pack_bf16(f32 low, f32 high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }
inline u32 pack_f16(f32 low, f32 high) { return round_to_f16(low) | round_to_f16(high) << 16; }
inline f32 widen_f16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }

constexpr bool kConvertsFp8 = true;
template <class S>
u32 widen_fp8_pair(u16 pair) {
  return pack_f16(from_fp8<S>(u32(pair & 0xff)), from_fp8<S>(u32(pair >> 8)));
}
template <class S>
u16 saturate_to_fp8_pair(f32 low, f32 high) {
  const auto saturated = [](f32 x) -> u32 {
    const f32 top = is<S, e4m3> ? 448 : 57344;
    return x != x ? 0x7f : to_fp8<S>(x > top ? top : x < -top ? -top : x);
  };
  return u16(saturated(low) | saturated(high) << 8);
}

inline f32 rough_reciprocal(f32 x) { return 1 / x; }
inline f32 rough_exp2(f32 x) { return __builtin_exp2f(x); }
inline f32 rsqrt(f32 x) { return 1 / __builtin_sqrtf(x); }
inline f64 rsqrt(f64 x) { return 1 / __builtin_sqrt(x); }
#define FW_LIBM(function) FW_BUILTIN(function)
#define FW_BUILTIN(function) __builtin_##function

}  // namespace fw
