#pragma once

#include <cstdint>
#include <vector>
#include "ir/program.h"

namespace fw {

// What cuTensorMapEncodeTiled needs beside the tensor.
struct TensorMapFormat {
  int element_type = 0;
  int element_bytes = 0;
  int swizzle = 0;
  std::vector<uint32_t> box;
};

// Any part of any GPU with clusters can hold one of so many blocks.
inline constexpr int kPortableCluster = 8;

}  // namespace fw
