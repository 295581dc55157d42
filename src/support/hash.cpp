#include "support/hash.h"

#include <array>
#include <cstring>

namespace fw {

std::string digest_of(std::string_view bytes) {
  std::array<uint64_t, 2> halves = {bytes.size(), ~bytes.size()};
  for (size_t start = 0; start < bytes.size(); start += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + start, std::min(sizeof word, bytes.size() - start));
    halves = {mix(halves[0], word), mix(halves[1], word + halves[0])};
  }
  std::string digits;
  for (const uint64_t half : halves) {
    for (unsigned shift = 0; shift < 64; shift += 4)
      digits += "0123456789abcdef"[(half >> shift) & 15U];
  }
  return digits;
}

}  // namespace fw
