#include "support/hash.h"

#include <iomanip>
#include <sstream>

namespace fw {

std::string digest_of(std::string_view bytes) {
  std::ostringstream digits;
  digits << std::hex << std::setw(kDigestLength) << std::setfill('0')
         << std::hash<std::string_view>()(bytes);
  return digits.str();
}

}  // namespace fw
