#pragma once

#include <string_view>

namespace fw {

// Gives a prelude's text, by its path under src/codegen. cmake/embed.cmake writes the definition.
std::string_view embedded_file(std::string_view name);

}  // namespace fw
