// The host version of src/codegen/cuda/prelude/matrix_primitives.h. matrices.cpp defines these
// functions. `type` is 0 for bf16, 1 for f16 and 2 for TF32.
extern "C" {
void hosted_load_matrices(unsigned* into, const void* row, bool transposes);
unsigned hosted_round_to_tf32(unsigned bits);
void hosted_multiply_fragments(int type, float* sums, const unsigned* left, unsigned near,
                               unsigned far);
unsigned hosted_shared_address(const void* pointer);
void hosted_set_up_gate(void* gate, unsigned members);
void hosted_arrive(void* gate, unsigned expected_bytes);
void hosted_await_gate(void* gate, unsigned phase);
void hosted_start_box_copy(void* to, const void* map, int x, int y, int z, void* gate);
void hosted_start_multiply(int type, int columns, float* sums, unsigned long long left,
                           unsigned long long right, bool transposes_left, bool transposes_right);
void hosted_end_multiplies();
void hosted_await_multiplies(int pending);
}

namespace fw {

template <class S>
constexpr int hosted_type = is<S, bf16>  ? 0
                            : is<S, f16> ? 1
                                         : 2;

inline void start_partial_copy(void* to, const void* from, u32 bytes) {
  hosted_start_copy(to, from, bytes);
}
template <bool Transposes>
void load_matrices(u32 (&into)[4], const void* row) {
  hosted_load_matrices(into, row, Transposes);
}
inline u32 round_to_tf32(u32 bits) { return hosted_round_to_tf32(bits); }
template <class S>
void multiply_fragments(f32* sums, const u32 (&left)[4], u32 near, u32 far) {
  hosted_multiply_fragments(hosted_type<S>, sums, left, near, far);
}

inline u32 shared_address(const void* pointer) { return hosted_shared_address(pointer); }
struct Gate {
  u64 state;

  void set_up(u32 members) { hosted_set_up_gate(this, members); }
  void arrive() { hosted_arrive(this, 0); }
  void arrive_expecting(u32 bytes) { hosted_arrive(this, bytes); }
  void await(u32 phase) { hosted_await_gate(this, phase); }
};
inline void show_gates_to_copy_engine() {}

struct TensorMap {
  u64 words[16];
};
inline void prefetch_map(const TensorMap& /*map*/) {}
inline void start_box_copy(void* to, const TensorMap& map, int x, int y, int z, Gate& gate) {
  hosted_start_box_copy(to, &map, x, y, z, &gate);
}

template <int Registers>
void take_registers() {}
template <int Registers>
void give_up_registers() {}
inline void begin_multiplies() {}
inline void end_multiplies() { hosted_end_multiplies(); }
template <int Pending>
void await_multiplies() {
  hosted_await_multiplies(Pending);
}
template <class S, int Columns, bool TransposesLeft, bool TransposesRight>
void start_multiply(f32* sums, u64 left, u64 right) {
  hosted_start_multiply(hosted_type<S>, Columns, sums, left, right, TransposesLeft,
                        TransposesRight);
}

}  // namespace fw
