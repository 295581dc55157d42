// Compiles GPU kernels with NVRTC, and launches them on PyTorch's current stream.

#include "runtime/cuda_device.h"

#include <map>

#include "codegen/cuda/generate.h"
#include "runtime/binary_cache.h"
#include "runtime/cuda_driver.h"
#include "runtime/nvrtc.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

class Module {
 public:
  explicit Module(Cubin cubin) : cubin(std::move(cubin)) {}

  // Loads the module into the current context when it is first needed there.
  const std::vector<void*>& functions(DeviceId device, const std::vector<Launch>& launches) {
    const std::lock_guard lock(mutex_);
    if (const auto found = loaded_.find(device); found != loaded_.end()) return found->second;
    const CudaDriver& driver = CudaDriver::get();
    void* module = driver.load(cubin.image);
    std::vector<void*> entries;
    entries.reserve(launches.size());
    for (const Launch& launch : launches) entries.push_back(driver.function(module, launch.entry));
    return loaded_[device] = std::move(entries);
  }

  const Cubin cubin;

 private:
  std::mutex mutex_;
  std::map<DeviceId, std::vector<void*>> loaded_;
};

class CudaKernel final : public Runnable {
 public:
  CudaKernel(Kernel kernel, Generated generated, std::shared_ptr<Module> module)
      : kernel_(std::move(kernel)), module_(std::move(module)) {
    code = std::move(generated);
    registers = module_->cubin.registers;
    spilled_bytes = module_->cubin.spilled_bytes;
  }

  void run(const LaunchArguments& arguments) const override {
    const CudaDriver& driver = CudaDriver::get();
    driver.make_current(arguments.device);
    const auto& functions = module_->functions(arguments.device, code.launches);
    auto parameters = cuda_parameters(kernel_, arguments);
    void* stream = arguments.host.stream(arguments.device);
    for (size_t i = 0; i < functions.size(); ++i) {
      const int64_t blocks = evaluate(code.launches[i].blocks, {arguments.symbols});
      if (blocks > INT32_MAX)
        fail(kernel_.name, " needs ", blocks, " blocks, more than a GPU can launch");
      if (blocks > 0)
        driver.launch(functions[i], blocks, code.launches[i].threads, stream, parameters.data());
    }
  }

 private:
  Kernel kernel_;
  std::shared_ptr<Module> module_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const Target& target, const std::vector<std::string>& nvrtc_files)
      : Device(target), nvrtc_(nvrtc_files) {}

  // One at a time, so that the assembler's report is about one kernel.
  Runnables build(std::span<const Blueprint> batch) override {
    Runnables built;
    for (const auto& [kernel, plan] : batch) {
      Generated code = generate_cuda(kernel, plan);
      auto modules = modules_.find({&code, 1}, [&](const Generated& missing) {
        return std::make_shared<Module>(
            nvrtc_.compile(cuda_source(missing), target().architecture));
      });
      built.push_back(std::make_unique<CudaKernel>(kernel, std::move(code), std::move(modules[0])));
    }
    return built;
  }

 private:
  Nvrtc nvrtc_;
  BinaryCache<Module> modules_;
};

}  // namespace

std::vector<void*> cuda_parameters(const Kernel& kernel, const LaunchArguments& arguments) {
  std::vector<void*> parameters;
  parameters.reserve(arguments.pointers.size() + arguments.symbols.size());
  for (int id = 0; id < count(arguments.pointers); ++id) {
    const bool by_value = id < count(kernel.buffers) && kernel.is_by_value(id);
    parameters.push_back(by_value ? arguments.pointers[id] : &arguments.pointers[id]);
  }
  // A 32-bit parameter takes the low half, which comes first.
  for (int64_t& symbol : arguments.symbols) parameters.push_back(&symbol);
  return parameters;
}

std::shared_ptr<Device> make_cuda_device(const Target& target,
                                         const std::vector<std::string>& nvrtc_files) {
  return std::make_shared<CudaDevice>(target, nvrtc_files);
}

}  // namespace fw
