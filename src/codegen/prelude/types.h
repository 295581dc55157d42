// The first prelude of every kernel. The kernel's own text defines `idx`, its index type.
namespace fw {

using u8 = unsigned char;
using i8 = signed char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// These differ between memory and registers, where a narrow float is the f32 that it widens to.
struct boolean {
  u8 bits;
};
struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool is = false;
template <class A>
constexpr bool is<A, A> = true;
template <class T>
constexpr bool is_real = is<T, f32> || is<T, f64>;
template <class T>
constexpr bool is_half = is<T, f16> || is<T, bf16>;
template <class T>
constexpr bool is_fp8 = is<T, e4m3> || is<T, e5m2>;
// The operands of an FP8 matmul may differ in type.
template <class Left, class Right>
struct Fp8Operands {};
template <class T>
constexpr bool is_unsigned = T(-1) > T(0);

// Defined in fp8.h, once the target's own operations exist.
template <class S, class Real>
FW_INLINE auto to_fp8(Real x);
template <class S, class Bits>
FW_INLINE auto from_fp8(Bits bits);

template <bool First, class A, class B>
struct Either {
  using type = A;
};
template <class A, class B>
struct Either<false, A, B> {
  using type = B;
};
template <bool First, class A, class B>
using either = typename Either<First, A, B>::type;

// These need operands that are not negative, which saves the correction for the sign.
FW_INLINE idx quot(idx a, idx b) {
  using Unsigned = either<sizeof(idx) == 4, u32, u64>;
  return idx(Unsigned(a) / Unsigned(b));
}
FW_INLINE idx rest(idx a, idx b) { return a - quot(a, b) * b; }
FW_INLINE idx floor_div(idx a, idx b) { return a / b - idx(a % b != 0 && (a < 0) != (b < 0)); }
FW_INLINE idx floor_mod(idx a, idx b) { return a - floor_div(a, b) * b; }
FW_INLINE idx least(idx a, idx b) { return a < b ? a : b; }
FW_INLINE idx most(idx a, idx b) { return a > b ? a : b; }

// Integer operations that no target has an instruction for. See OpKind for their meaning.
template <class T>
FW_INLINE T integer_div(T a, T b) {
  return b == 0 || (T(-1) < 0 && b == T(-1)) ? T(u64(a) * u64(b)) : T(a / b);
}
template <class T>
FW_INLINE T integer_rem(T a, T b) {
  return b == 0 || (T(-1) < 0 && b == T(-1)) ? T(0) : T(a % b);
}
template <class T>
FW_INLINE T integer_pow(T base, T exponent) {
  if (i64(exponent) < 0 && base != 1 && base != T(-1)) return 0;
  u64 result = 1;
  for (u64 square = u64(base), left = u64(exponent); left != 0; left >>= 1, square *= square) {
    if (left & 1) result *= square;
  }
  return T(result);
}

}  // namespace fw
