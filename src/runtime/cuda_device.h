#pragma once

#include "runtime/device.h"

namespace fw {

// The address of each parameter of a generated CUDA entry, as cuLaunchKernel takes them.
std::vector<void*> cuda_parameters(const Kernel& kernel, const LaunchArguments& arguments);

// For tests: runs generated CUDA on the CPU. `macros` and `primitives` replace the real ones, and
// `library` is the shared library that they call into.
std::shared_ptr<Device> make_hosted_cuda_device(const Target& target, std::string macros,
                                                std::string primitives, std::string library);

}  // namespace fw
