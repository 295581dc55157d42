// Hosted CUDA: runs generated CUDA on the CPU, against the primitives in tests/hosted_cuda.

#include <cstring>

#include "codegen/cuda/scalar_functions.h"
#include "jit/system_compiler.h"
#include "platforms.h"
#include "runtime/cuda/gpu_device.h"
#include "support/containers.h"
#include "support/shared_library.h"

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

// A start and an end for each range of memory that the kernel which this thread launches may touch.
thread_local std::vector<char*> bounds;

// Like the driver, it copies the parameters of a launch that is captured.
class CapturableModule : public GpuModule {
 public:
  void launch(const GpuLaunch& launch) final {
    if (being_captured == nullptr) return run(launch);
    std::vector<std::string> values;
    for (const void* parameter : launch.parameters)
      values.emplace_back(static_cast<const char*>(parameter),
                          values.empty() ? first_parameter_bytes(launch.entry) : sizeof(uint64_t));
    being_captured->emplace_back([this, again = launch, values, own_bounds = bounds]() mutable {
      std::vector<void*> parameters;
      parameters.reserve(values.size());
      for (std::string& value : values) parameters.push_back(value.data());
      again.parameters = parameters;
      bounds = own_bounds;
      run(again);
    });
  }

 private:
  virtual void run(const GpuLaunch& launch) = 0;
  // Only the first parameter can be longer than a word.
  [[nodiscard]] virtual size_t first_parameter_bytes(const Launch& /*entry*/) const {
    return sizeof(uint64_t);
  }
};

// The CopyKernel may touch what its table lists.
void bound_copies(const GpuLaunch& launch, int capacity) {
  const auto* words =
      static_cast<const uint64_t*>(launch.parameters[0]) + words_for_blocks(capacity);
  bounds.clear();
  for (int copy = 0; copy < capacity && words[0] != 0; ++copy, words += CopyKernel::kWordsPerCopy) {
    for (char* start : {std::bit_cast<char*>(words[0]), std::bit_cast<char*>(words[1])})
      bounds.insert(bounds.end(), {start, start + words[2]});
  }
}

class HostedModule final : public CapturableModule {
 public:
  explicit HostedModule(SharedLibrary library) : library_(std::move(library)) {}

 private:
  void run(const GpuLaunch& launch) override {
    for (const int capacity : CopyKernel::kCapacities) {
      if (launch.entry.entry == cat("fw_copy_up_to_", capacity)) bound_copies(launch, capacity);
    }
    HostedEntry entry = nullptr;
    library_.bind(entry, launch.entry.entry + "_hosted");
    const char* fault =
        entry(launch.parameters.data(), launch.blocks, bounds.data(), count(bounds) / 2,
              launch.entry.threads, launch.entry.cluster, launch.entry.dynamic_shared_bytes);
    if (fault != nullptr) fail(launch.entry.entry, ": ", fault);
  }

  [[nodiscard]] size_t first_parameter_bytes(const Launch& entry) const override {
    return *library_.find<const size_t*>(entry.entry + "_first_bytes");
  }

  SharedLibrary library_;
};

// Tells the modules which memory a kernel may touch.
class BoundedRunnable final : public Runnable {
 public:
  explicit BoundedRunnable(std::unique_ptr<Runnable> inner)
      : Runnable(inner->compiled), inner_(std::move(inner)) {}

  void run(std::span<const Arguments> members, DeviceId device, Launcher& launcher) const override {
    bounds.clear();
    auto member = members.begin();
    for (const CompiledKernel::Family& family : compiled.families) {
      for (const auto end = member + count(family.members); member != end; ++member)
        add_bounds(family, *member);
    }
    inner_->run(members, device, launcher);
  }

 private:
  static void add_bounds(const CompiledKernel::Family& family, const Arguments& member) {
    const auto& buffers = family.kernel.buffers;
    for (int id = 0; id < count(member.pointers); ++id) {
      const Expr bytes = id < count(buffers)
                             ? buffers[id].layout.numel() * size_of(buffers[id].dtype)
                             : family.entries.workspace_bytes;
      char* start = static_cast<char*>(member.pointers[id]);
      bounds.insert(bounds.end(), {start, start + evaluate(bytes, {member.symbols})});
    }
  }

  std::unique_ptr<Runnable> inner_;
};

// Its image is the address of a host function that replaces a Triton kernel.
class HostedUserModule final : public CapturableModule {
 public:
  explicit HostedUserModule(const std::string& image) {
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
  std::unique_ptr<Runnable> load(CompiledKernel compiled) override {
    return std::make_unique<BoundedRunnable>(GpuDevice::load(std::move(compiled)));
  }

  std::shared_ptr<GpuModule> load_module(std::shared_ptr<const Binary> binary) override {
    if (binary->image.size() == sizeof(void*))
      return std::make_shared<HostedUserModule>(binary->image);
    return std::make_shared<HostedModule>(load_library(binary->image));
  }

  // The map lists the address, the bytes of an element, the sizes, the strides and the box.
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
    return make_cpu_device(1)->bench(kCpu);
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
};

class HostedCudaPlatform final : public Platform {
 public:
  HostedCudaPlatform(const Target& target, CudaPreludes preludes, std::string library)
      : Platform(target, std::make_shared<HostedCudaDevice>()),
        preludes_(std::move(preludes)),
        library_(std::move(library)) {}

  [[nodiscard]] int batch_size() const override { return kKernelsPerCompilerRun; }

  [[nodiscard]] Binary compile(const Generated& code) const override {
    std::string source = cuda_source(code, preludes_);
    for (const Launch& launch : code.launches)
      source += cat("FW_HOSTED_ENTRY(", launch.entry, ")\n");
    return {built(source)};
  }

 private:
  [[nodiscard]] std::string built(const std::string& source) const {
    return compile_library(
        source, {"-O0", "-ffp-contract=off", "-fno-exceptions", "-fvisibility=hidden", "-nostdlib",
                 "-fno-stack-protector", library_});
  }

  // Gives a line for each function, with its name and its address.
  [[nodiscard]] std::string compile_functions(
      const std::vector<ScalarFunction>& functions) const override {
    const SharedLibrary library = load_library(built(scalar_source(functions, preludes_)));
    return join(functions, "\n", [&](const ScalarFunction& function) {
      return cat(function.name(), " ", library.find<intptr_t>(function.name()));
    });
  }

  CudaPreludes preludes_;
  std::string library_;
};

}  // namespace

bool add_to_hosted_capture(std::function<void()> step) {
  if (being_captured != nullptr) being_captured->push_back(std::move(step));
  return being_captured != nullptr;
}

std::shared_ptr<Platform> make_hosted_cuda_platform(const Target& target, std::string macros,
                                                    std::string primitives, std::string library) {
  return std::make_shared<HostedCudaPlatform>(
      target, CudaPreludes{std::move(macros), std::move(primitives)}, std::move(library));
}

}  // namespace fw
