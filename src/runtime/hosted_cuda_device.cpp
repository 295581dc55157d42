// Runs generated CUDA on the CPU, against the host version of the primitives in tests/hosted_cuda.

#include <cstring>

#include "codegen/cuda/scalar_functions.h"
#include "jit/system_compiler.h"
#include "runtime/cuda/gpu_device.h"
#include "support/containers.h"

namespace fw {
namespace {

// Returns the first fault, or null.
using HostedEntry = const char* (*)(void** parameters, int64_t blocks, char* const* bounds,
                                    int ranges, int threads, int cluster,
                                    int64_t dynamic_shared_bytes);

using Steps = std::vector<std::function<void()>>;
thread_local Steps* being_captured = nullptr;

class HostedGraph final : public GpuGraph {
 public:
  void launch(void* /*stream*/) const override {
    for (const auto& step : steps) step();
  }

  Steps steps;
};

// Like the driver, it copies the parameters of a launch that is captured.
class CapturableModule : public GpuModule {
 public:
  void launch(const GpuLaunch& launch) final {
    if (being_captured == nullptr) return run(launch);
    std::vector<std::string> values;
    for (const void* parameter : launch.parameters) {
      values.emplace_back(static_cast<const char*>(parameter),
                          values.empty() ? launch.first_parameter_bytes : sizeof(uint64_t));
    }
    const std::vector bounds(launch.bounds.begin(), launch.bounds.end());
    being_captured->emplace_back([this, again = launch, values, bounds]() mutable {
      std::vector<void*> parameters;
      parameters.reserve(values.size());
      for (std::string& value : values) parameters.push_back(value.data());
      again.parameters = parameters;
      again.bounds = bounds;
      run(again);
    });
  }

 private:
  virtual void run(const GpuLaunch& launch) = 0;
};

class HostedModule final : public CapturableModule {
 public:
  explicit HostedModule(SharedLibrary library) : library_(std::move(library)) {
    checks_bounds = true;
  }

  void run(const GpuLaunch& launch) override {
    HostedEntry entry = nullptr;
    library_.bind(entry, launch.entry.entry + "_hosted");
    const char* fault = entry(launch.parameters.data(), launch.blocks, launch.bounds.data(),
                              count(launch.bounds) / 2, launch.entry.threads, launch.entry.cluster,
                              launch.entry.dynamic_shared_bytes);
    if (fault != nullptr) fail(launch.entry.entry, ": ", fault);
  }

 private:
  SharedLibrary library_;
};

// Its image is the address of a function that stands in for a Triton kernel.
class HostedUserModule final : public CapturableModule {
 public:
  explicit HostedUserModule(const std::string& image) {
    ensure(image.size() == sizeof entry_, "a hosted kernel is no address");
    std::memcpy(static_cast<void*>(&entry_), image.data(), sizeof entry_);
  }

  void run(const GpuLaunch& launch) override {
    if (entry_(launch.parameters.data(), launch.blocks, launch.further_blocks[0],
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
  // It lists the address, the bytes of an element, the sizes, the strides and the box.
  TensorMap tensor_map(DeviceId /*device*/, const TensorMapFormat& format, int64_t address,
                       std::span<const int64_t> layout) override {
    std::vector<int64_t> words = {address, format.element_bytes};
    words.insert(words.end(), layout.begin(), layout.end());
    words.insert(words.end(), format.box.begin(), format.box.end());
    TensorMap map;
    std::copy_n(words.begin(), std::min(words.size(), map.words.size()), map.words.begin());
    return map;
  }
  bool finish_earlier_work(DeviceId /*device*/, Launcher& /*launcher*/) override { return true; }
  std::unique_ptr<Bench> bench_for_user_kernels(DeviceId /*device*/) override {
    return make_cpu_device(Target::cpu(1, 16))->bench(kCpu);
  }

  bool can_replay(DeviceId /*device*/, Launcher& /*launcher*/) override {
    return being_captured == nullptr;
  }
  std::unique_ptr<GpuGraph> capture(DeviceId /*device*/, void* /*stream*/,
                                    const std::function<void()>& work) override {
    auto graph = std::make_unique<HostedGraph>();
    const auto end = [](Steps* /*steps*/) { being_captured = nullptr; };
    const std::unique_ptr<Steps, decltype(end)> scope(being_captured = &graph->steps, end);
    work();
    return graph;
  }

 private:
  void* new_stream(DeviceId /*device*/) override { return this; }

  [[nodiscard]] std::string built(const std::string& source) const {
    return fw::compile_library(
        source, {"-O0", "-ffp-contract=off", "-fno-exceptions", "-fvisibility=hidden", "-nostdlib",
                 "-fno-stack-protector", library_});
  }

  // A line for each function, with its name and its address.
  std::string compile_library(const std::vector<ScalarFunction>& functions) override {
    const SharedLibrary library = load_library(built(scalar_source(functions, platform_)));
    return join(functions, "\n", [&](const ScalarFunction& function) {
      return cat(function.name(), " ", library.find<intptr_t>(function.name()));
    });
  }

  BinaryCache<GpuModule>::Toolchain toolchain() override {
    const auto compile = [this](const Generated& code) {
      std::string source = cuda_source(code, platform_);
      for (const Launch& launch : code.launches)
        source += cat("FW_HOSTED_ENTRY(", launch.entry, ")\n");
      return built(source);
    };
    return {[] { return std::string(); }, compile,
            [](const std::string& bytes) {
              return std::make_shared<HostedModule>(load_library(bytes));
            }};
  }

  CudaPlatform platform_;
  std::string library_;
};

}  // namespace

bool add_to_hosted_capture(std::function<void()> step) {
  if (being_captured != nullptr) being_captured->push_back(std::move(step));
  return being_captured != nullptr;
}

std::shared_ptr<Device> make_hosted_cuda_device(const Target& target, std::string macros,
                                                std::string primitives, std::string library) {
  return std::make_shared<HostedCudaDevice>(
      target, CudaPlatform{std::move(macros), std::move(primitives)}, std::move(library));
}

}  // namespace fw
