#pragma once

#include <algorithm>
#include <cstdint>

namespace fw {

// A closed interval of integers. An end at kUnbounded stands for infinity.
struct Range {
  static constexpr int64_t kUnbounded = int64_t{1} << 62;

  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;

  static constexpr Range exactly(int64_t value) { return {saturate(value), saturate(value)}; }
  [[nodiscard]] constexpr bool is_bounded() const { return low > -kUnbounded && high < kUnbounded; }
  bool operator==(const Range&) const = default;

  friend constexpr Range operator+(Range a, Range b) {
    const bool open_low = a.low == -kUnbounded || b.low == -kUnbounded;
    const bool open_high = a.high == kUnbounded || b.high == kUnbounded;
    return {open_low ? -kUnbounded : saturate(Wide{a.low} + b.low),
            open_high ? kUnbounded : saturate(Wide{a.high} + b.high)};
  }

  friend constexpr Range operator*(Range a, Range b) {
    const auto corners = {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low,
                          Wide{a.high} * b.high};
    return {saturate(std::min(corners)), saturate(std::max(corners))};
  }

 private:
  __extension__ using Wide = __int128;

  static constexpr int64_t saturate(Wide value) {
    return static_cast<int64_t>(std::clamp<Wide>(value, -kUnbounded, kUnbounded));
  }
};

}  // namespace fw
