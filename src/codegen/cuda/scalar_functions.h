#pragma once

#include "codegen/cuda/generate.h"
#include "userkernel/user_kernel.h"

namespace fw {

// Gives a translation unit that defines the functions, from the same preludes as our kernels.
std::string scalar_source(const std::vector<ScalarFunction>& functions,
                          const CudaPreludes& preludes);

// Wraps NVRTC's PTX of that unit as an LLVM module that Triton can link. Triton's own math library
// is another release than eager's, and flushes subnormal numbers.
std::string as_llvm_module(const std::vector<ScalarFunction>& functions, const std::string& ptx);

}  // namespace fw
