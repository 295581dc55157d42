#pragma once

#include <bit>
#include <cstdint>

#include "support/error.h"

namespace fw {

// Rounds towards negative infinity. A zero divisor gives 0: it arises only from empty tensors.
constexpr int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

// The result takes the divisor's sign.
constexpr int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

constexpr int64_t ceil_quotient(int64_t a, int64_t b) { return -floor_quotient(-a, b); }

constexpr int64_t power_of_two_above(int64_t value) {
  return value <= 1 ? 1 : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

constexpr int64_t power_of_two_below(int64_t value) {
  return value <= 1 ? 1 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value)));
}

// Whoever builds an expression only to try it out may catch this and do without.
class Overflow : public Error {
 public:
  Overflow() : Error("a size or an index does not fit in 64 bits") {}
};

inline int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw Overflow();
  return result;
}

inline int64_t checked_sum(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) throw Overflow();
  return result;
}

}  // namespace fw
