#pragma once

#include "runtime/binary_cache.h"
#include "runtime/device.h"

// What a GPU and its stand-in for tests share: all but compiling and launching.
namespace fw {

struct GpuLaunch {
  const Launch& entry;
  int64_t blocks;
  void** parameters;  // The address of each, as cuLaunchKernel takes them.
  DeviceId device;
  Launcher& launcher;
  // If the module checks them: a start and an end for each range that the kernel may touch.
  std::span<char* const> bounds;
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;
  virtual void launch(const GpuLaunch& launch) = 0;

  bool checks_bounds = false;
  int registers = 0;
  int spilled_bytes = 0;
};

class GpuDevice : public Device {
 public:
  using Device::Device;
  Runnables build(std::span<const Recipe> batch) final;

 protected:
  virtual std::shared_ptr<GpuModule> compile(const Generated& code) = 0;

 private:
  BinaryCache<GpuModule> modules_;
};

}  // namespace fw
