// Runs generated CUDA on the CPU, against the host version of the primitives in tests/hosted_cuda.

#include "codegen/cuda/generate.h"
#include "runtime/binary_cache.h"
#include "runtime/cuda_device.h"
#include "runtime/system_compiler.h"
#include "support/containers.h"

namespace fw {
namespace {

// `bounds` holds a start and an end for each range of memory that the kernel may touch.
// Returns the first fault, or null.
using HostedEntry = const char* (*)(void** parameters, int64_t blocks, char* const* bounds,
                                    int ranges, int threads);

class HostedKernel final : public Runnable {
 public:
  HostedKernel(Kernel kernel, Generated generated, const SharedLibrary& library)
      : kernel_(std::move(kernel)) {
    code = std::move(generated);
    for (const Launch& launch : code.launches)
      library.bind(entries_.emplace_back(), launch.entry + "_hosted");
  }

  void run(const LaunchArguments& arguments) const override {
    std::vector<char*> bounds;
    for (int id = 0; id < count(arguments.pointers); ++id) {
      const Expr bytes = id < count(kernel_.buffers) ? kernel_.buffers[id].layout.numel() *
                                                           size_of(kernel_.buffers[id].dtype)
                                                     : code.workspace_bytes;
      bounds.push_back(static_cast<char*>(arguments.pointers[id]));
      bounds.push_back(bounds.back() + evaluate(bytes, {arguments.symbols}));
    }
    auto parameters = cuda_parameters(kernel_, arguments);
    for (size_t i = 0; i < entries_.size(); ++i) {
      const int64_t blocks = evaluate(code.launches[i].blocks, {arguments.symbols});
      const char* fault = entries_[i](parameters.data(), blocks, bounds.data(), count(bounds) / 2,
                                      code.launches[i].threads);
      if (fault != nullptr) fail(code.launches[i].entry, ": ", fault);
    }
  }

 private:
  Kernel kernel_;
  std::vector<HostedEntry> entries_;
};

class HostedCudaDevice final : public Device {
 public:
  HostedCudaDevice(const Target& target, CudaPlatform platform, std::string library)
      : Device(target), platform_(std::move(platform)), library_(std::move(library)) {}

  [[nodiscard]] int batch_size() const override { return kKernelsPerCompilerRun; }

  Runnables build(std::span<const Blueprint> batch) override {
    std::vector<Generated> codes;
    for (const auto& [kernel, plan] : batch) codes.push_back(generate_cuda(kernel, plan));
    const auto libraries = libraries_.find(codes, [&](const Generated& code) {
      std::string source = cuda_source(code, platform_);
      for (const Launch& launch : code.launches)
        source += cat("FW_HOSTED_ENTRY(", launch.entry, ")\n");
      return std::make_shared<SharedLibrary>(compile_and_load(
          source, {"-O0", "-ffp-contract=off", "-fno-exceptions", "-fvisibility=hidden",
                   "-nostdlib", "-fno-stack-protector", library_}));
    });
    Runnables built;
    for (size_t i = 0; i < batch.size(); ++i) {
      built.push_back(
          std::make_unique<HostedKernel>(batch[i].kernel, std::move(codes[i]), *libraries[i]));
    }
    return built;
  }

 private:
  CudaPlatform platform_;
  std::string library_;
  BinaryCache<SharedLibrary> libraries_;
};

}  // namespace

std::shared_ptr<Device> make_hosted_cuda_device(const Target& target, std::string macros,
                                                std::string primitives, std::string library) {
  return std::make_shared<HostedCudaDevice>(
      target, CudaPlatform{std::move(macros), std::move(primitives)}, std::move(library));
}

}  // namespace fw
