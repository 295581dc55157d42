// Runs generated CUDA on the CPU, against the host version of the primitives in tests/hosted_cuda.

#include <cstring>

#include "codegen/cuda/scalar_functions.h"
#include "runtime/gpu_device.h"
#include "runtime/system_compiler.h"
#include "support/containers.h"

namespace fw {
namespace {

// Returns the first fault, or null.
using HostedEntry = const char* (*)(void** parameters, int64_t blocks, char* const* bounds,
                                    int ranges, int threads, int cluster, int64_t tile_bytes);

class HostedModule final : public GpuModule {
 public:
  explicit HostedModule(SharedLibrary library) : library_(std::move(library)) {
    checks_bounds = true;
  }

  void launch(const GpuLaunch& launch) override {
    HostedEntry entry = nullptr;
    library_.bind(entry, launch.entry.entry + "_hosted");
    const char* fault =
        entry(launch.parameters, launch.blocks, launch.bounds.data(), count(launch.bounds) / 2,
              launch.entry.threads, launch.entry.cluster, launch.entry.tile_bytes);
    if (fault != nullptr) fail(launch.entry.entry, ": ", fault);
  }

 private:
  SharedLibrary library_;
};

// Its image is the address of a function that stands in for a Triton kernel.
class HostedUserModule final : public GpuModule {
 public:
  explicit HostedUserModule(const std::string& image) {
    ensure(image.size() == sizeof entry_, "a hosted kernel is no address");
    std::memcpy(static_cast<void*>(&entry_), image.data(), sizeof entry_);
  }

  void launch(const GpuLaunch& launch) override {
    if (entry_(launch.parameters, launch.blocks, launch.further_blocks[0],
               launch.further_blocks[1]) != 0)
      fail(launch.entry.entry, " has failed");
  }

 private:
  int (*entry_)(void** parameters, int64_t x, int64_t y, int64_t z) = nullptr;
};

class HostedCudaDevice final : public GpuDevice {
 public:
  HostedCudaDevice(const Target& target, CudaPlatform platform, std::string library)
      : GpuDevice(target), platform_(std::move(platform)), library_(std::move(library)) {}

  [[nodiscard]] int batch_size() const override { return kKernelsPerCompilerRun; }

  std::shared_ptr<GpuModule> load(std::string image) override {
    return std::make_shared<HostedUserModule>(image);
  }
  TensorMap tensor_map(DeviceId /*device*/, const TensorMapFormat& /*format*/, int64_t address,
                       std::span<const int64_t> /*layout*/) override {
    return {{address}};
  }
  bool finish_earlier_work(DeviceId /*device*/, Launcher& /*launcher*/) override { return true; }
  std::unique_ptr<Bench> bench_for_user_kernels(DeviceId /*device*/) override {
    return make_cpu_device(Target::cpu(1, 16))->bench(kCpu);
  }

 private:
  [[nodiscard]] SharedLibrary built(const std::string& source) const {
    return compile_and_load(
        source, {"-O0", "-ffp-contract=off", "-fno-exceptions", "-fvisibility=hidden", "-nostdlib",
                 "-fno-stack-protector", library_});
  }

  // A line for each function, with its name and its address.
  std::string compile_library(const std::vector<ScalarFunction>& functions) override {
    const SharedLibrary library = built(scalar_source(functions, platform_));
    return join(functions, "\n", [&](const ScalarFunction& function) {
      return cat(function.name(), " ", library.find<intptr_t>(function.name()));
    });
  }

  std::shared_ptr<GpuModule> compile(const Generated& code) override {
    std::string source = cuda_source(code, platform_);
    for (const Launch& launch : code.launches)
      source += cat("FW_HOSTED_ENTRY(", launch.entry, ")\n");
    return std::make_shared<HostedModule>(built(source));
  }

  CudaPlatform platform_;
  std::string library_;
};

}  // namespace

std::shared_ptr<Device> make_hosted_cuda_device(const Target& target, std::string macros,
                                                std::string primitives, std::string library) {
  return std::make_shared<HostedCudaDevice>(
      target, CudaPlatform{std::move(macros), std::move(primitives)}, std::move(library));
}

}  // namespace fw
