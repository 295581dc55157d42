#include "ir/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace fw {
namespace {

struct TypeInfo {
  std::string_view name;
  int size;
};

constexpr std::array<TypeInfo, 12> kTypes = {{{"bool", 1},
                                              {"u8", 1},
                                              {"i8", 1},
                                              {"i16", 2},
                                              {"i32", 4},
                                              {"i64", 8},
                                              {"f16", 2},
                                              {"bf16", 2},
                                              {"f32", 4},
                                              {"f64", 8},
                                              {"foreign", 8},
                                              {"object", 0}}};

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Rounds to `digits` significant bits, with gradual underflow below 2^min_exponent.
double round_to_format(double value, int digits, int min_exponent, double largest) {
  if (!std::isfinite(value) || value == 0) return value;
  const int scale = std::max(std::ilogb(value), min_exponent) - (digits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -scale)), scale);
  return std::abs(rounded) > largest ? std::copysign(kInfinity, value) : rounded;
}

double round_float(double value, DType type) {
  if (type == DType::F64) return value;
  const double single = static_cast<float>(value);
  if (type == DType::F16) return round_to_format(single, 11, -14, 65504.0);
  return type == DType::BF16 ? round_to_format(single, 8, -126, 0x1.fep127) : single;
}

int64_t wrap(int64_t value, DType type) {
  switch (type) {
    case DType::Bool: return static_cast<int64_t>(value != 0);
    case DType::U8: return static_cast<uint8_t>(value);
    case DType::I8: return static_cast<int8_t>(value);
    case DType::I16: return static_cast<int16_t>(value);
    case DType::I32: return static_cast<int32_t>(value);
    default: return value;
  }
}

double decode_f16(uint64_t bits) {
  const int exponent = static_cast<int>((bits >> 10U) & 31U);
  const auto fraction = static_cast<double>(bits & 1023U);
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

uint64_t encode_f16(double value) {
  const uint64_t sign = std::signbit(value) ? 0x8000U : 0U;
  if (std::isnan(value)) return sign | 0x7e00U;
  if (std::isinf(value)) return sign | 0x7c00U;
  const int exponent = value == 0 ? -14 : std::max(std::ilogb(value), -14);
  const auto significand = static_cast<uint64_t>(std::ldexp(std::abs(value), 10 - exponent));
  return sign | ((static_cast<uint64_t>(exponent + 14) << 10U) + significand);
}

}  // namespace

int size_of(DType type) { return kTypes[static_cast<size_t>(type)].size; }
std::string_view name_of(DType type) { return kTypes[static_cast<size_t>(type)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::U8 && high == DType::I8) return DType::I16;
  if (low == DType::F16 && high == DType::BF16) return DType::F32;
  return high;
}

Scalar Scalar::of_real(double value) { return of_integer(std::bit_cast<int64_t>(value)); }

Scalar Scalar::of_integer(int64_t value) {
  Scalar scalar;
  scalar.bits_ = value;
  return scalar;
}

double Scalar::real() const { return std::bit_cast<double>(bits_); }

Scalar convert(Scalar value, DType from, DType to) {
  if (!is_float(from)) {
    const int64_t integer = value.integer();
    if (!is_float(to)) return Scalar::of_integer(wrap(integer, to));
    const double real =
        to == DType::F64 ? static_cast<double>(integer) : static_cast<float>(integer);
    return Scalar::of_real(round_float(real, to));
  }
  const double real = value.real();
  if (is_float(to)) return Scalar::of_real(round_float(real, to));
  if (to == DType::Bool) return Scalar::of_integer(static_cast<int64_t>(real != 0));
  return Scalar::of_integer(
      wrap(std::abs(real) < 0x1p63 ? static_cast<int64_t>(real) : INT64_MIN, to));
}

Scalar read_scalar(const void* address, DType type) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  switch (type) {
    case DType::F16: return Scalar::of_real(decode_f16(bits));
    case DType::BF16: bits <<= 16U; [[fallthrough]];
    case DType::F32: return Scalar::of_real(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    default: return Scalar::of_integer(wrap(static_cast<int64_t>(bits), type));
  }
}

void write_scalar(void* address, DType type, Scalar value) {
  auto bits = static_cast<uint64_t>(value.integer());
  if (type == DType::F16) bits = encode_f16(value.real());
  if (type == DType::F32 || type == DType::BF16) {
    bits = std::bit_cast<uint32_t>(static_cast<float>(value.real()));
    if (type == DType::BF16) bits >>= 16U;
  }
  std::memcpy(address, &bits, size_of(type));
}

Scalar highest_of(DType type) {
  if (is_float(type)) return Scalar::of_real(kInfinity);
  if (type == DType::Bool || type == DType::U8) return Scalar::of_integer(wrap(255, type));
  return Scalar::of_integer(INT64_MAX >> (64 - 8 * size_of(type)));
}

Scalar lowest_of(DType type) {
  if (is_float(type)) return Scalar::of_real(-kInfinity);
  if (type == DType::Bool || type == DType::U8) return {};
  return Scalar::of_integer(-highest_of(type).integer() - 1);
}

}  // namespace fw
