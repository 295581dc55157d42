#pragma once

#include <vector>

#include "runtime/shared_library.h"

namespace fw {

// Starting the compiler and reading the preludes takes as long as a few small kernels.
inline constexpr int kKernelsPerCompilerRun = 32;

// Compiles `source` with $CXX, or else the first C++ compiler on the PATH, and loads the result.
SharedLibrary compile_and_load(const std::string& source, const std::vector<std::string>& flags);

}  // namespace fw
