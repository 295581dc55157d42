// A program: nvrtc-worker SOURCE RESULT ARCHITECTURE NVRTC_FILES...

#include <span>

#include "jit/nvrtc.h"
#include "support/files.h"

int main(int count, char** words) try {
  const std::span arguments(words, count);
  if (count < 5) return 2;
  const fw::Nvrtc nvrtc({arguments.begin() + 4, arguments.end()});
  const fw::Binary cubin = nvrtc.compile_here(fw::read_file(arguments[1]), std::stoi(arguments[3]));
  fw::write_file(arguments[2], fw::packed(cubin));
  return 0;
} catch (const std::exception&) {
  return 1;  // Its parent then compiles the source itself, and so meets the error.
}
