#pragma once

#include <memory>

#include "codegen/kernel.h"
#include "runtime/host.h"

namespace fw {

struct LaunchArguments {
  std::span<void*> pointers;  // The kernel's buffers, then the workspace.
  std::span<int64_t> symbols;
  DeviceId device;
  Host& host;
};

// A kernel, compiled.
class Runnable {
 public:
  virtual ~Runnable() = default;
  virtual void run(const LaunchArguments& arguments) const = 0;

  Generated code;
  int registers = 0;  // On a GPU: the most that any of its entries uses.
  int spilled_bytes = 0;
};

struct Blueprint {
  Kernel kernel;
  Plan plan;
};
using Runnables = std::vector<std::unique_ptr<Runnable>>;

// Compiles and runs kernels for one target. Any thread may call build().
class Device {
 public:
  explicit Device(const Target& target) : target_(target) {}
  virtual ~Device() = default;

  [[nodiscard]] const Target& target() const { return target_; }
  // How many kernels are worth building at once, to share the start of a compiler.
  [[nodiscard]] virtual int batch_size() const { return 1; }
  // The kernels have different names.
  virtual Runnables build(std::span<const Blueprint> batch) = 0;

 private:
  Target target_;
};

struct Devices {
  std::shared_ptr<Device> cpu;
  std::shared_ptr<Device> gpu;  // May be null for a program that has no GPU loop.

  [[nodiscard]] Device& of(DeviceId device) const { return device == kCpu ? *cpu : *gpu; }
  [[nodiscard]] Targets targets() const { return {cpu->target(), gpu ? gpu->target() : Target()}; }
};

std::shared_ptr<Device> make_cpu_device(const Target& target);
// `nvrtc_files` are loaded in order; the last is NVRTC itself. The driver is needed only to run.
std::shared_ptr<Device> make_cuda_device(const Target& target,
                                         const std::vector<std::string>& nvrtc_files);
// Runs the reference interpreter. The target only steers fusion.
std::shared_ptr<Device> make_interpreter_device(const Target& target);

}  // namespace fw
