// Compiles GPU kernels with NVRTC, and launches them on PyTorch's current stream.

#include <map>

#include "codegen/cuda/generate.h"
#include "runtime/cuda_bench.h"
#include "runtime/cuda_driver.h"
#include "runtime/gpu_device.h"
#include "runtime/nvrtc.h"

namespace fw {
namespace {

class CudaModule final : public GpuModule {
 public:
  explicit CudaModule(Cubin cubin) : image_(std::move(cubin.image)) {
    registers = cubin.registers;
    spilled_bytes = cubin.spilled_bytes;
  }

  void launch(const GpuLaunch& launch) override {
    const CudaDriver& driver = CudaDriver::get();
    driver.make_current(launch.device);
    driver.launch(function(launch.device, launch.entry.entry), launch.blocks, launch.entry.threads,
                  launch.launcher.stream(launch.device), launch.parameters);
  }

 private:
  struct Loaded {
    void* module = nullptr;
    std::map<std::string, void*> functions;
  };

  // Loads the module into the current context when it is first needed there.
  void* function(DeviceId device, const std::string& entry) {
    const std::lock_guard lock(mutex_);
    Loaded& loaded = loaded_[device];
    void*& found = loaded.functions[entry];
    if (found != nullptr) return found;
    if (loaded.module == nullptr) loaded.module = CudaDriver::get().load(image_);
    return found = CudaDriver::get().function(loaded.module, entry);
  }

  std::string image_;
  std::mutex mutex_;
  std::map<DeviceId, Loaded> loaded_;
};

// Its batches hold one recipe, so that the assembler's report is about that one.
class CudaDevice final : public GpuDevice {
 public:
  CudaDevice(const Target& target, const std::vector<std::string>& nvrtc_files)
      : GpuDevice(target), nvrtc_(nvrtc_files) {}

  [[nodiscard]] std::unique_ptr<Bench> bench(DeviceId device) const override {
    return make_cuda_bench(device);
  }

 private:
  std::shared_ptr<GpuModule> compile(const Generated& code) override {
    return std::make_shared<CudaModule>(nvrtc_.compile(cuda_source(code), target().architecture));
  }

  Nvrtc nvrtc_;
};

}  // namespace

std::shared_ptr<Device> make_cuda_device(const Target& target,
                                         const std::vector<std::string>& nvrtc_files) {
  return std::make_shared<CudaDevice>(target, nvrtc_files);
}

}  // namespace fw
