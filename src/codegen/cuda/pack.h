#pragma once

#include "codegen/generated.h"

// A pack is horizontal fusion: each block finds its member kernel in a table, the only parameter.
namespace fw {

GeneratedLaunch generate_pack(const PlannedLaunch& pack);

// Generates the CopyKernel, which the replay of a CUDA graph needs.
Generated generate_copy_kernel();

}  // namespace fw
