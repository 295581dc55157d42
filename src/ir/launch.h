#pragma once

#include <cstdint>
#include <vector>

namespace fw {

// What cuTensorMapEncodeTiled needs beside the tensor.
struct TensorMapFormat {
  int element_type = 0;
  int element_bytes = 0;
  int swizzle = 0;
  std::vector<uint32_t> box;
};

}  // namespace fw
