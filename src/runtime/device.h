#pragma once

#include <map>
#include <memory>

#include "codegen/generated.h"
#include "runtime/host.h"

namespace fw {

// For one member of a launch.
struct Arguments {
  std::span<void*> pointers;  // The kernel's buffers, then the workspace.
  std::span<int64_t> symbols;
};

// One launch: a kernel, or a pack of them in which equal ones form a family.
struct PlannedLaunch {
  std::string name;
  std::vector<PlannedKernel> families;
};

// A recipe, compiled.
class Runnable {
 public:
  virtual ~Runnable() = default;
  // The members of one family after another.
  virtual void run(std::span<const Arguments> members, DeviceId device,
                   Launcher& launcher) const = 0;
  [[nodiscard]] virtual bool fits(DeviceId /*device*/, Launcher& /*launcher*/) const {
    return true;
  }

  std::vector<Expr> workspace_bytes;  // By family.
  std::string code;
  int launches = 0;
  int registers = 0;  // On a GPU: the most that any of its entries uses.
  int spilled_bytes = 0;
};
using Runnables = std::vector<std::unique_ptr<Runnable>>;

// Memory and a clock for timing kernels, apart from the user's tensors and streams.
class Bench : public Launcher {
 public:
  // Every byte is `fill`. It lasts as long as the bench. Null if there is no room.
  virtual void* allocate(int64_t bytes, uint8_t fill) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual double nanoseconds(const std::function<void()>& launches) = 0;
  void run_unlocked(const std::function<void()>& work) final { work(); }
};

// Compiles and runs kernels for one target. Any thread may call build().
class Device {
 public:
  explicit Device(const Target& target) : target_(target) {}
  virtual ~Device() = default;

  [[nodiscard]] const Target& target() const { return target_; }
  // How many recipes are worth building at once, to share the start of a compiler.
  [[nodiscard]] virtual int batch_size() const { return 1; }
  virtual Runnables build(std::span<const PlannedLaunch> batch) = 0;
  // Null for a stand-in, whose times say nothing.
  [[nodiscard]] virtual std::unique_ptr<Bench> bench(DeviceId /*device*/) const { return nullptr; }

 private:
  Target target_;
};

struct Devices {
  std::shared_ptr<Device> cpu;
  std::shared_ptr<Device> gpu;  // May be null for a program that has no GPU loop.
  // The program's GPUs of another model. It is scheduled for `gpu`, but tiled and built for each.
  std::map<DeviceId, std::shared_ptr<Device>> unlike = {};

  [[nodiscard]] Device& of(DeviceId device) const {
    return device == kCpu ? *cpu : unlike.contains(device) ? *unlike.at(device) : *gpu;
  }
  [[nodiscard]] Targets targets() const { return {cpu->target(), gpu ? gpu->target() : Target()}; }
};

std::shared_ptr<Device> make_cpu_device(const Target& target);
// `nvrtc_files` are loaded in order; the last is NVRTC itself. The driver is needed only to run.
std::shared_ptr<Device> make_cuda_device(const Target& target,
                                         const std::vector<std::string>& nvrtc_files);
// For tests: runs generated CUDA on the CPU. `macros` and `primitives` replace the real ones, and
// `library` is the shared library that they call into.
std::shared_ptr<Device> make_hosted_cuda_device(const Target& target, std::string macros,
                                                std::string primitives, std::string library);
// Makes `step` a node of the graph that this thread is capturing on that device, if there is one.
bool add_to_hosted_capture(std::function<void()> step);
// Only generates.
std::shared_ptr<Device> make_source_device(const Target& target);
// Runs the reference interpreter. The target only steers fusion.
std::shared_ptr<Device> make_interpreter_device(const Target& target);

}  // namespace fw
