#pragma once

#include <string_view>

namespace fw {

// Differs between any two versions of the sources. cmake/digest.cmake generates the definition.
std::string_view source_digest();

}  // namespace fw
