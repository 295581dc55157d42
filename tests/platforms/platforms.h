// Platforms that only tests use. They are part of fusewire._core when FUSEWIRE_TESTS is on.
#pragma once

#include "jit/platform.h"

namespace fw {

// Runs generated CUDA on the CPU. `macros` and `primitives` replace the real ones, and `library` is
// the shared library that they call into.
std::shared_ptr<Platform> make_hosted_cuda_platform(const Target& target, std::string macros,
                                                    std::string primitives, std::string library);
// Makes `step` a node of the graph that this thread is capturing on that platform, if there is one.
bool add_to_hosted_capture(std::function<void()> step);

// Runs the reference interpreter. The target only steers fusion.
std::shared_ptr<Platform> make_interpreter_platform(const Target& target);

}  // namespace fw
