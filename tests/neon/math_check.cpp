// Checks the CPU preludes' 128-bit vector code against the C library. test_neon.py builds it for
// AArch64, where that code is NEON.

#include <cmath>
#include <cstdio>
#include <random>

using idx = long long;
#define FW_INLINE inline __attribute__((always_inline))
#define FW_UNROLL
// clang-format off
#include "codegen/prelude/types.h"
#include "codegen/cpu/prelude/vector.h"
#include "codegen/cpu/prelude/cast.h"
#include "codegen/cpu/prelude/math.h"
#include "codegen/cpu/prelude/special.h"
// clang-format on

namespace {

template <class T, class Ours, class Exact>
int count_misses(const char* name, double ulps, Ours ours, Exact exact) {
  using V = fw::vec<T, 16 / sizeof(T)>;
  std::mt19937 random(1);
  std::normal_distribution<T> normal(0, 9);
  int misses = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const V x = fw::by_element<V>(fw::lanes_of<V>, [&](int) { return normal(random); });
    const V got = ours(x);
    for (int lane = 0; lane < fw::lanes_of<V>; ++lane) {
      const auto want = static_cast<T>(exact(x[lane]));
      const T ulp = std::nextafter(std::abs(want), T(HUGE_VAL)) - std::abs(want);
      misses +=
          std::isnan(want) ? !std::isnan(got[lane]) : !(std::abs(got[lane] - want) <= ulps * ulp);
    }
  }
  std::printf("%s: %d misses\n", name, misses);
  return misses;
}

#define CHECK(T, name, exact, ulps)                           \
  count_misses<T>(                                            \
      #T " " #name, ulps, [](auto x) { return fw::name(x); }, \
      [](double x) { return std::exact(x); })

template <class T>
int check_instructions() {
  return CHECK(T, sqrt, sqrt, 0) + CHECK(T, round, rint, 0) + CHECK(T, floor, floor, 0) +
         CHECK(T, ceil, ceil, 0) + CHECK(T, trunc, trunc, 0) +
         count_misses<T>(
             "fma", 0, [](auto x) { return fw::fma(x, x + 1, -x); },
             [](T x) { return std::fma(x, x + 1, -x); });
}

template <class T>
int check_functions() {
  return CHECK(T, exp, exp, 3) + CHECK(T, log, log, 3) + CHECK(T, tanh, tanh, 3) +
         CHECK(T, erf, erf, 3) + CHECK(T, sin, sin, 3) + CHECK(T, atan, atan, 5) +
         CHECK(T, asinh, asinh, 5) + CHECK(T, erfc, erfc, 5);
}

int check_halves() {
  return count_misses<float>(
      "f16", 0, [](auto x) { return fw::cast<fw::f16, fw::f32>(x); },
      [](float x) {
        return fw::from_f16_by_arithmetic(fw::to_f16_by_arithmetic(fw::vec<float, 1>{x}))[0];
      });
}

}  // namespace

int main() {
  const int misses = check_instructions<float>() + check_instructions<double>() + check_halves() +
                     check_functions<float>() + check_functions<double>();
  return misses == 0 ? 0 : 1;
}
