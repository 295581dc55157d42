#pragma once

#include <string_view>

namespace fw {

// The text of a prelude, by its path under src/codegen. cmake/embed.cmake generates the definition.
std::string_view embedded_file(std::string_view name);

}  // namespace fw
