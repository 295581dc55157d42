#pragma once

#include "codegen/kernel.h"

namespace fw {

Generated generate_cuda(const Kernel& kernel, const Plan& plan);

// What differs between a GPU and its stand-in for tests.
struct CudaPlatform {
  std::string macros;
  std::string primitives;
};
CudaPlatform real_cuda();

// A whole translation unit.
std::string cuda_source(const Generated& code, const CudaPlatform& platform = real_cuda());

}  // namespace fw
