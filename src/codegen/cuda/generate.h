#pragma once

#include "codegen/generated.h"

namespace fw {

// A Part is a device function that a pack calls, with its block's number as the last argument.
enum class Linkage : uint8_t { Entry, Part };
Generated generate_cuda(const Kernel& kernel, const Plan& plan, Linkage linkage = Linkage::Entry);

// What differs between a real GPU and hosted CUDA, which tests use.
struct CudaPreludes {
  std::string macros;
  std::string primitives;
  std::string matmul_primitives = {};  // This is empty if `primitives` includes them.
};
CudaPreludes real_cuda();

// Gives a whole translation unit, with the preludes.
std::string cuda_source(const Generated& code, const CudaPreludes& preludes = real_cuda());

}  // namespace fw
