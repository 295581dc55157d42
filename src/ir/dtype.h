#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fw {

// In promotion order within each category. PyTorch promotes no 8-bit float or wide unsigned type.
enum class DType : uint8_t {
  Bool,
  U8,
  I8,
  I16,
  I32,
  I64,
  U16,
  U32,
  U64,
  E4M3,  // It has no infinity, so a cast to it saturates.
  E5M2,
  F16,
  BF16,
  F32,
  F64,
  Opaque,  // A tensor that only library calls may touch: complex, sparse, on another device.
  Object,  // No tensor at all: a value that passes between library calls.
};

constexpr bool is_float(DType type) { return type >= DType::E4M3 && type <= DType::F64; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_fp8(DType type) { return type == DType::E4M3 || type == DType::E5M2; }
// Tells whether a float is only stored, so that arithmetic on it is done in f32.
constexpr bool is_narrow_float(DType type) { return type >= DType::E4M3 && type <= DType::BF16; }
constexpr bool is_integer(DType type) { return type >= DType::U8 && type <= DType::U64; }
constexpr bool is_unsigned(DType type) {
  return type <= DType::U8 || (type >= DType::U16 && type <= DType::U64);
}
constexpr bool is_native(DType type) { return type <= DType::F64; }
// Gives the type that arithmetic on `type` is done in.
constexpr DType math_type(DType type) { return is_narrow_float(type) ? DType::F32 : type; }

int size_of(DType type);
std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);
// Gives the smallest type that holds both, by PyTorch's rules.
DType promote(DType a, DType b);

// One value of a native type. Floats of every width are held as the double they widen to.
class Scalar {
 public:
  Scalar() = default;
  static Scalar of_real(double value);
  static Scalar of_integer(int64_t value);

  [[nodiscard]] double real() const;
  [[nodiscard]] int64_t integer() const { return bits_; }
  bool operator==(const Scalar&) const = default;

 private:
  int64_t bits_ = 0;
};

// Converts as eager does: floats round to nearest even, integers wrap.
Scalar convert(Scalar value, DType from, DType to);
Scalar read_scalar(const void* address, DType type);
void write_scalar(void* address, DType type, Scalar value);
double largest_finite(DType type);
// For floats, these give the infinities.
Scalar lowest_of(DType type);
Scalar highest_of(DType type);

}  // namespace fw
