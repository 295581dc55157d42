#pragma once

#include "runtime/cuda/gpu_device.h"

namespace fw {

// Makes many copies in one launch. They must be independent of each other.
class GpuCopier {
 public:
  GpuCopier(std::shared_ptr<GpuModule> module, std::vector<Launch> entries)
      : entries_(std::move(entries)), module_(std::move(module)) {}

  void copy(std::span<const GpuCopy> copies, DeviceId device, Launcher& launcher) const;

 private:
  std::vector<Launch> entries_;
  std::shared_ptr<GpuModule> module_;
};

}  // namespace fw
