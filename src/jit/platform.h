// A platform is a target, the compiler for it, and the device that runs the result.
#pragma once

#include "jit/binary_cache.h"
#include "runtime/device.h"
#include "userkernel/user_kernel.h"

namespace fw {

// Any thread may use it. This class itself only generates source, so its target may be absent.
class Platform : public Compiler {
 public:
  explicit Platform(const Target& target,
                    std::shared_ptr<Device> device = std::make_shared<Device>())
      : target_(target), device_(std::move(device)) {}

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const std::shared_ptr<Device>& device() const { return device_; }
  // Says how many launches are worth building at once, to share the start of a compiler.
  [[nodiscard]] virtual int batch_size() const { return 1; }

  std::vector<CompiledKernel> build(std::span<const PlannedLaunch> batch);
  CompiledKernel build_copy_kernel();
  // Gives what Triton is to link, so that spliced code can call these.
  std::string library_of(std::vector<ScalarFunction> functions);

 private:
  [[nodiscard]] virtual std::string compile_functions(
      const std::vector<ScalarFunction>& functions) const;

  Target target_;
  std::shared_ptr<Device> device_;
  BinaryCache binaries_;
  std::mutex mutex_;
  std::map<std::vector<ScalarFunction>, std::string> libraries_;
};

struct Platforms : ByDevice<Platform> {
  [[nodiscard]] Targets targets() const { return {cpu->target(), gpu ? gpu->target() : Target()}; }
  [[nodiscard]] Devices devices() const;
};

std::shared_ptr<Platform> make_cpu_platform(const Target& target);
// `nvrtc_files` are loaded in order, and the last is NVRTC itself. Only running needs the driver.
std::shared_ptr<Platform> make_cuda_platform(const Target& target,
                                             const std::vector<std::string>& nvrtc_files);

// Asks the driver about one of this machine's GPUs.
Target target_of_gpu(DeviceId device);

}  // namespace fw
