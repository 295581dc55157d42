#pragma once

#include "lower/body.h"

// Keys' cubic convolution kernel with the parameter `a`, at a distance in [0, 1] and in [1, 2].
namespace fw {

inline constexpr double kKeysA = -0.75;
inline constexpr double kKeysAWithAntialiasing = -0.5;

inline Value near_cubic(Value x, double a) { return ((a + 2) * x - (a + 3)) * x * x + 1; }
inline Value far_cubic(Value x, double a) { return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a; }

}  // namespace fw
