#pragma once

#include <string>
#include <vector>

namespace fw {

// Starting the compiler and reading the preludes takes as long as a few small kernels.
inline constexpr int kKernelsPerCompilerRun = 32;

// Builds with $CXX, or else the first of g++, clang++ and c++. Gives the bytes of a shared library.
std::string compile_library(const std::string& source, const std::vector<std::string>& flags);

// Tells compilers apart without running them. It is empty if there is none.
std::string compiler_identity();
// Tells apart the processors that a compiler takes for native. It is empty if that is not possible.
const std::string& processor_identity();

}  // namespace fw
