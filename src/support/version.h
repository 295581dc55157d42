#pragma once

#include <string_view>

namespace fw {

// Gives a digest that differs between any two source trees. cmake/digest.cmake defines it.
std::string_view source_digest();

}  // namespace fw
