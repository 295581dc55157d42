// Runs generated CUDA on the CPU, against the host version of the primitives in tests/hosted_cuda.

#include "codegen/cuda/generate.h"
#include "runtime/gpu_device.h"
#include "runtime/system_compiler.h"
#include "support/containers.h"

namespace fw {
namespace {

// Returns the first fault, or null.
using HostedEntry = const char* (*)(void** parameters, int64_t blocks, char* const* bounds,
                                    int ranges, int threads);

class HostedModule final : public GpuModule {
 public:
  explicit HostedModule(SharedLibrary library) : library_(std::move(library)) {
    checks_bounds = true;
  }

  void launch(const GpuLaunch& launch) override {
    HostedEntry entry = nullptr;
    library_.bind(entry, launch.entry.entry + "_hosted");
    const char* fault = entry(launch.parameters, launch.blocks, launch.bounds.data(),
                              count(launch.bounds) / 2, launch.entry.threads);
    if (fault != nullptr) fail(launch.entry.entry, ": ", fault);
  }

 private:
  SharedLibrary library_;
};

class HostedCudaDevice final : public GpuDevice {
 public:
  HostedCudaDevice(const Target& target, CudaPlatform platform, std::string library)
      : GpuDevice(target), platform_(std::move(platform)), library_(std::move(library)) {}

  [[nodiscard]] int batch_size() const override { return kKernelsPerCompilerRun; }

 private:
  std::shared_ptr<GpuModule> compile(const Generated& code) override {
    std::string source = cuda_source(code, platform_);
    for (const Launch& launch : code.launches)
      source += cat("FW_HOSTED_ENTRY(", launch.entry, ")\n");
    return std::make_shared<HostedModule>(compile_and_load(
        source, {"-O0", "-ffp-contract=off", "-fno-exceptions", "-fvisibility=hidden", "-nostdlib",
                 "-fno-stack-protector", library_}));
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
