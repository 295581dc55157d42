// What a library takes for a matmul, a convolution or attention.
#pragma once

#include "ir/convolution.h"
#include "ir/gemm.h"
#include "tiling/target.h"

namespace fw {

// Counts them in the call's largest contraction. Gives 0 for any other call.
Expr multiply_adds(const Call& call);

// `bytes` is the size of the call's tensors. The time includes the launch.
double library_ns(const Call& call, double bytes, const std::vector<Buffer>& buffers,
                  const Target& target);

// Tells whether PyTorch multiplies all groups in one kernel.
bool has_grouped_kernel(DType type, const Target& gpu);

// Tells whether a Gemm, in its form as a loop, has the aligned rows that fast kernels need.
bool suits_library(const Loop& gemm);
bool suits_library(const Convolution& convolution);
// Tells whether cuDNN does without tensor cores, as it does for groups with a long window.
bool has_plain_kernel(const Convolution& convolution);

}  // namespace fw
