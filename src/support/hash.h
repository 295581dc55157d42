#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fw {

// Stable across processes and platforms, unlike std::hash: term order and kernel names rest on it.
constexpr uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t state = (seed ^ value) * 0x9e3779b97f4a7c15ULL + (seed << 7U);
  state ^= state >> 32U;
  state *= 0xd6e8feb86659fd93ULL;
  return state ^ (state >> 29U);
}

// A digest is std::hash in hexadecimal. It names a file or exposes damage, but proves no identity.
inline constexpr size_t kDigestLength = 16;
std::string digest_of(std::string_view bytes);

}  // namespace fw
