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

constexpr auto kTypes = std::to_array<TypeInfo>({{"bool", 1},
                                                 {"u8", 1},
                                                 {"i8", 1},
                                                 {"i16", 2},
                                                 {"i32", 4},
                                                 {"i64", 8},
                                                 {"u16", 2},
                                                 {"u32", 4},
                                                 {"u64", 8},
                                                 {"e4m3", 1},
                                                 {"e5m2", 1},
                                                 {"f16", 2},
                                                 {"bf16", 2},
                                                 {"f32", 4},
                                                 {"f64", 8},
                                                 {"foreign", 8},
                                                 {"object", 0}});
static_assert(kTypes.size() == static_cast<size_t>(DType::Object) + 1);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A narrow float: a sign, an exponent with this bias, and so many bits of fraction.
struct Format {
  int fraction_bits;
  int bias;
  uint64_t largest;  // The bits of the largest finite number.

  [[nodiscard]] double decode(uint64_t magnitude) const {
    const auto exponent = static_cast<int>(magnitude >> fraction_bits);
    const uint64_t leading = exponent > 0 ? 1U << fraction_bits : 0U;
    const auto digits = static_cast<double>(magnitude % (1U << fraction_bits) + leading);
    return std::ldexp(digits, std::max(exponent, 1) - bias - fraction_bits);
  }
  // Rounds to nearest even. The result may be above `largest`.
  [[nodiscard]] uint64_t encode(double magnitude) const {
    if (std::isinf(magnitude)) return largest + 1;
    const int exponent = magnitude == 0 ? 1 - bias : std::max(std::ilogb(magnitude), 1 - bias);
    const double digits = std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent));
    return (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) +
           static_cast<uint64_t>(digits);
  }
};

Format format_of(DType type) {
  switch (type) {
    case DType::E4M3: return {3, 7, 0x7e};
    case DType::E5M2: return {2, 15, 0x7b};
    case DType::F16: return {10, 15, 0x7bff};
    default: return {7, 127, 0x7f7f};
  }
}

uint64_t sign_bit(DType type) { return uint64_t{1} << (8 * size_of(type) - 1); }

uint64_t encode_narrow(double value, DType type) {
  const Format format = format_of(type);
  const uint64_t sign = std::signbit(value) ? sign_bit(type) : 0;
  if (std::isnan(value)) return sign | (sign_bit(type) - 1);
  return sign |
         std::min(format.encode(std::abs(value)), format.largest + (type == DType::E4M3 ? 0 : 1));
}

double decode_narrow(uint64_t bits, DType type) {
  const Format format = format_of(type);
  const uint64_t magnitude = bits & (sign_bit(type) - 1);
  const bool is_infinite = magnitude == format.largest + 1 && type != DType::E4M3;
  const double special = is_infinite ? kInfinity : std::nan("");
  const double size = magnitude > format.largest ? special : format.decode(magnitude);
  return bits == magnitude ? size : -size;
}

double round_float(double value, DType type) {
  if (type == DType::F64) return value;
  const double single = static_cast<float>(value);
  return type == DType::F32 ? single : decode_narrow(encode_narrow(single, type), type);
}

int64_t wrap(int64_t value, DType type) {
  switch (type) {
    case DType::Bool: return static_cast<int64_t>(value != 0);
    case DType::U8: return static_cast<uint8_t>(value);
    case DType::I8: return static_cast<int8_t>(value);
    case DType::I16: return static_cast<int16_t>(value);
    case DType::I32: return static_cast<int32_t>(value);
    case DType::U16: return static_cast<uint16_t>(value);
    case DType::U32: return static_cast<uint32_t>(value);
    default: return value;
  }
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
    const auto as_real = [&](auto number) -> double {
      return to == DType::F64 ? static_cast<double>(number) : static_cast<float>(number);
    };
    const double real =
        from == DType::U64 ? as_real(static_cast<uint64_t>(integer)) : as_real(integer);
    return Scalar::of_real(round_float(real, to));
  }
  const double real = value.real();
  if (is_float(to)) return Scalar::of_real(round_float(real, to));
  if (to == DType::Bool) return Scalar::of_integer(static_cast<int64_t>(real != 0));
  if (to == DType::U64 && real >= 0 && real < 0x1p64)
    return Scalar::of_integer(static_cast<int64_t>(static_cast<uint64_t>(real)));
  return Scalar::of_integer(
      wrap(std::abs(real) < 0x1p63 ? static_cast<int64_t>(real) : INT64_MIN, to));
}

Scalar read_scalar(const void* address, DType type) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  if (is_narrow_float(type)) return Scalar::of_real(decode_narrow(bits, type));
  if (type == DType::F32) return Scalar::of_real(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return Scalar::of_integer(wrap(static_cast<int64_t>(bits), type));
}

void write_scalar(void* address, DType type, Scalar value) {
  auto bits = static_cast<uint64_t>(value.integer());
  if (is_narrow_float(type)) bits = encode_narrow(value.real(), type);
  if (type == DType::F32) bits = std::bit_cast<uint32_t>(static_cast<float>(value.real()));
  std::memcpy(address, &bits, size_of(type));
}

double largest_finite(DType type) {
  if (is_narrow_float(type)) return format_of(type).decode(format_of(type).largest);
  return type == DType::F32 ? std::numeric_limits<float>::max()
                            : std::numeric_limits<double>::max();
}

Scalar highest_of(DType type) {
  if (is_float(type)) return Scalar::of_real(kInfinity);
  if (is_unsigned(type)) return Scalar::of_integer(wrap(-1, type));
  return Scalar::of_integer(INT64_MAX >> (64 - 8 * size_of(type)));
}

Scalar lowest_of(DType type) {
  if (is_float(type)) return Scalar::of_real(-kInfinity);
  if (is_unsigned(type)) return {};
  return Scalar::of_integer(-highest_of(type).integer() - 1);
}

}  // namespace fw
