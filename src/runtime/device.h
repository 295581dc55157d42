// Where compiled kernels run.
#pragma once

#include <map>
#include <mutex>

#include "runtime/compiled_kernel.h"
#include "runtime/host.h"

namespace fw {

// What one member of a launch is given.
struct Arguments {
  std::span<void*> pointers;  // These are the kernel's buffers, and then the workspace.
  std::span<int64_t> symbols;
};

// A compiled kernel that a device has loaded. This class itself stands for one that cannot run.
class Runnable {
 public:
  explicit Runnable(CompiledKernel compiled) : compiled(std::move(compiled)) {}
  virtual ~Runnable() = default;

  // `given` has the arguments of every member, in member order. Their symbols are turned to units.
  int64_t workspace_bytes(std::span<const Arguments> given) const;  // NOLINT(*-use-nodiscard)
  // Allocates the workspace, unless `lent` is large enough, and runs.
  void launch(std::span<const Arguments> given, DeviceId device, Host& host,
              std::span<char> lent) const;
  // `members` has those with work, family by family, with workspaces and with symbols in units.
  virtual void run(std::span<const Arguments> members, DeviceId device, Launcher& launcher) const;
  // Gives false if the launcher's stream has too few SMs for the kernel's clusters.
  [[nodiscard]] virtual bool fits(DeviceId /*device*/, Launcher& /*launcher*/) const {
    return true;
  }

  const CompiledKernel compiled;
};

// Memory and a clock for timing kernels, apart from the user's tensors and streams.
class Bench : public Launcher {
 public:
  // Every byte is `fill`, and lasts as long as the bench. Gives null if there is no room.
  virtual void* allocate(int64_t bytes, uint8_t fill) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual double nanoseconds(const std::function<void()>& launches) = 0;

  void run_unlocked(const std::function<void()>& work) final { work(); }
};

// The memory of CUDA graphs, in bytes.
struct GraphMemory {
  // A pool serves nothing else. In the default mode it has to stay small beside the libraries'
  // workspace, which a capture also needs anew.
  int64_t pool = 24 << 20;
  int64_t forced_pool = 1 << 30;
  // Copying more than this takes longer than a launch does.
  int64_t largest_staged = 8 << 20;
  // PyTorch keeps requests up to this size apart, and any number that a caller holds moves them.
  int64_t largest_unborrowed = 1 << 20;
};

// Any thread may use it. This class itself stands for a device that is not here.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::unique_ptr<Runnable> load(CompiledKernel compiled) {
    return std::make_unique<Runnable>(std::move(compiled));
  }
  // Gives null if times would say nothing.
  [[nodiscard]] virtual std::unique_ptr<Bench> bench(DeviceId /*device*/) const { return nullptr; }

  GraphMemory graph_memory;
};

// Loads each binary once, however many kernels it holds.
template <class Module>
class LoadedBinaries {
 public:
  template <class Load>
  std::shared_ptr<Module> find(const std::shared_ptr<const Binary>& binary, const Load& load) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Module>& module = modules_[binary];
    if (!module) module = load();
    return module;
  }

 private:
  std::mutex mutex_;
  std::map<std::shared_ptr<const Binary>, std::shared_ptr<Module>> modules_;
};

// One T for each device of a program.
template <class T>
struct ByDevice {
  std::shared_ptr<T> cpu;
  std::shared_ptr<T> gpu;  // It may be null for a program that has no GPU loop.
  // GPUs of another model. A program is scheduled for `gpu`, but tiled and built for each.
  std::map<DeviceId, std::shared_ptr<T>> unlike = {};

  [[nodiscard]] T& of(DeviceId device) const {
    return device == kCpu ? *cpu : unlike.contains(device) ? *unlike.at(device) : *gpu;
  }
};

using Devices = ByDevice<Device>;

// A bench of this device uses `threads`.
std::shared_ptr<Device> make_cpu_device(int threads);

}  // namespace fw
