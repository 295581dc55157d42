#pragma once

#include "codegen/generated.h"

// Many kernels in one launch. Each block finds its member in a table, which is the only parameter.
namespace fw {

GeneratedLaunch generate_pack(const PlannedLaunch& pack);

// Generates the CopyKernel, which the replay of a CUDA graph needs.
Generated generate_copy_kernel();

}  // namespace fw
