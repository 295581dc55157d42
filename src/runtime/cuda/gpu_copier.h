#pragma once

#include "runtime/cuda/gpu_device.h"

namespace fw {

// Makes many copies in one launch. They must be independent of each other.
class GpuCopier {
 public:
  static Generated code();
  explicit GpuCopier(std::shared_ptr<GpuModule> module) : module_(std::move(module)) {}

  void copy(std::span<const GpuCopy> copies, DeviceId device, Launcher& launcher) const;

 private:
  std::vector<Launch> entries_ = code().launches;
  std::shared_ptr<GpuModule> module_;
};

}  // namespace fw
