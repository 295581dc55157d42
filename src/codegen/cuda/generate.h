#pragma once

#include "codegen/generated.h"

namespace fw {

// A part is a function that a pack calls, with the number of its block as a last argument.
enum class Linkage : uint8_t { Entry, Part };
Generated generate_cuda(const Kernel& kernel, const Plan& plan, Linkage linkage = Linkage::Entry);

// What differs between a GPU and its stand-in for tests.
struct CudaPreludes {
  std::string macros;
  std::string primitives;
  std::string matmul_primitives = {};  // Unless the others include them.
};
CudaPreludes real_cuda();

// A whole translation unit.
std::string cuda_source(const Generated& code, const CudaPreludes& preludes = real_cuda());

}  // namespace fw
