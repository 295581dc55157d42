// Compiles GPU kernels with NVRTC, and launches them on PyTorch's current stream.

#include <map>

#include "codegen/cuda/scalar_functions.h"
#include "jit/nvrtc.h"
#include "runtime/cuda/cuda_bench.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/cuda/cuda_graphs.h"
#include "runtime/cuda/gpu_device.h"

namespace fw {
namespace {

constexpr int kOldestArchitecture = 70;

// NVRTC cannot be cancelled within one pass, and those take seconds once it has inlined this much.
bool is_long(std::string_view kernels) {
  constexpr int kMostLines = 1000;
  constexpr int kMostLongFunctions = 24;
  int calls = 0;
  for (const char* name :
       {"fw::sin(", "fw::cos(", "fw::tan(", "fw::pow(", "fw::rem(", "fw::lgamma("}) {
    for (size_t at = kernels.find(name); at != std::string_view::npos;
         at = kernels.find(name, at + 1))
      ++calls;
  }
  return calls > kMostLongFunctions || std::ranges::count(kernels, '\n') > kMostLines;
}

class CudaModule final : public GpuModule {
 public:
  CudaModule(Cubin cubin, int architecture)
      : image_(std::move(cubin.image)), can_overlap_(architecture >= 90) {
    registers = cubin.registers;
    spilled_bytes = cubin.spilled_bytes;
  }

  void launch(const GpuLaunch& launch) override {
    const CudaDriver& driver = CudaDriver::get();
    driver.launch(function(launch.device, launch.entry), launch.entry,
                  {launch.blocks, launch.further_blocks[0], launch.further_blocks[1]},
                  launch.launcher.stream(launch.device), launch.parameters.data(),
                  launch.uses_pdl && can_overlap_);
  }

  bool fits(const Launch& entry, DeviceId device, Launcher& launcher) override {
    return CudaDriver::get().fits(function(device, entry), entry, launcher.stream(device));
  }

 private:
  struct Loaded {
    void* module = nullptr;
    std::map<std::string, void*> functions;
  };

  // Loads the module into the current context when it is first needed there.
  void* function(DeviceId device, const Launch& entry) {
    const uint64_t context = CudaDriver::get().make_current(device);
    const std::lock_guard lock(mutex_);
    Loaded& loaded = loaded_[context];
    void*& found = loaded.functions[entry.entry];
    if (found != nullptr) return found;
    if (loaded.module == nullptr) loaded.module = CudaDriver::get().load(image_);
    return found = CudaDriver::get().function(loaded.module, entry);
  }

  std::string image_;
  bool can_overlap_;
  std::mutex mutex_;
  std::map<uint64_t, Loaded> loaded_;  // By context.
};

// Its batches hold one recipe, so that the assembler's report is about that one.
class CudaDevice final : public GpuDevice {
 public:
  CudaDevice(const Target& target, const std::vector<std::string>& nvrtc_files)
      : GpuDevice(target), nvrtc_(nvrtc_files) {
    if (target.architecture.sm < kOldestArchitecture) {
      fail("Fusewire needs a GPU of compute capability 7.0 (Volta) or later, and this one has ",
           target.architecture.sm / 10, ".", target.architecture.sm % 10);
    }
  }

  [[nodiscard]] std::unique_ptr<Bench> bench(DeviceId device) const override {
    return make_cuda_bench(device);
  }

  std::shared_ptr<GpuModule> load(std::string image) override {
    return std::make_shared<CudaModule>(Cubin{std::move(image)}, target().architecture.sm);
  }

  TensorMap tensor_map(DeviceId device, const TensorMapFormat& format, int64_t address,
                       std::span<const int64_t> layout) override {
    constexpr int kPromoteTo128Bytes = 2;
    const size_t rank = format.box.size();
    // The driver counts dimensions from the innermost, whose stride it takes to be one element.
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    for (size_t dim = rank; dim-- > 0;) {
      sizes.push_back(layout[dim]);
      strides.push_back(layout[rank + dim] * format.element_bytes);
    }
    if (strides.at(0) != format.element_bytes)
      fail("the last dimension of a tensor descriptor must be contiguous");
    strides.push_back(0);
    const std::vector<uint32_t> box(format.box.rbegin(), format.box.rend());
    const std::vector<uint32_t> steps(rank, 1);
    TensorMap map;
    // The encoder needs a context, and autograd's threads start without one.
    CudaDriver::get().make_current(device);
    CudaDriver::get().call("cuTensorMapEncodeTiled", &map, format.element_type,
                           static_cast<uint32_t>(rank), address, sizes.data(), strides.data() + 1,
                           box.data(), steps.data(), 0, format.swizzle, kPromoteTo128Bytes, 0);
    // Drivers up to CUDA 13.1 set a bit that is right only for tensors of 128 KiB or more.
    int64_t bytes = 1;
    for (size_t dim = 0; dim < rank; ++dim) bytes += (sizes[dim] - 1) * strides[dim];
    if (CudaDriver::get().version() <= 13010 && bytes < (128 << 10))
      map.words[1] &= ~(int64_t{1} << 21);
    return map;
  }

  bool finish_earlier_work(DeviceId device, Launcher& launcher) override {
    void* stream = launcher.stream(device);
    if (is_being_captured(device, stream)) return false;
    launcher.run_unlocked([&] { CudaDriver::get().call("cuStreamSynchronize", stream); });
    return true;
  }

  // A graph runs in the context that it was captured in, which is the primary one.
  bool can_replay(DeviceId device, Launcher& launcher) override {
    void* stream = launcher.stream(device);
    return !is_being_captured(device, stream) && CudaDriver::get().is_primary(device, stream);
  }

  std::unique_ptr<GpuGraph> capture(DeviceId device, void* stream,
                                    const std::function<void()>& work) override {
    return capture_cuda_graph(device, stream, work);
  }

  std::unique_ptr<Bench> bench_for_user_kernels(DeviceId device) override { return bench(device); }

 private:
  void* new_stream(DeviceId device) override { return new_capture_stream(device); }

  [[nodiscard]] std::string identity() const {
    return cat(nvrtc_.identity(), " sm_", target().architecture.sm, "\n");
  }

  std::string compile_library(const std::vector<ScalarFunction>& functions) override {
    const std::string source = scalar_source(functions, real_cuda());
    const std::string key = cat("PTX ", identity(), source);
    if (auto stored = disk_cache::load(disk_cache::Namespace::Kernels, key)) return *stored;
    std::string library =
        as_llvm_module(functions, nvrtc_.compile_to_ptx(source, target().architecture.sm));
    disk_cache::store(disk_cache::Namespace::Kernels, key, library);
    return library;
  }

  BinaryCache<GpuModule>::Toolchain toolchain() override {
    const auto compile = [this](const Generated& code) {
      return nvrtc_.compile(cuda_source(code), target().architecture.sm, is_long(code.text))
          .packed();
    };
    const auto load = [this](const std::string& compiled) {
      return std::make_shared<CudaModule>(Cubin::unpacked(compiled), target().architecture.sm);
    };
    return {[this] { return identity(); }, compile, load};
  }

  Nvrtc nvrtc_;
};

}  // namespace

std::shared_ptr<Device> make_cuda_device(const Target& target,
                                         const std::vector<std::string>& nvrtc_files) {
  return std::make_shared<CudaDevice>(target, nvrtc_files);
}

}  // namespace fw
