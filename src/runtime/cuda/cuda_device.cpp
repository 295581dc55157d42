#include "runtime/cuda/cuda_device.h"

#include "runtime/cuda/cuda_bench.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/cuda/cuda_graphs.h"
#include "support/error.h"

namespace fw {
namespace {

CUstream stream_of(Launcher& launcher, DeviceId device) {
  return static_cast<CUstream>(launcher.stream(device));
}

class CudaModule final : public GpuModule {
 public:
  CudaModule(std::shared_ptr<const Binary> binary, bool has_pdl)
      : binary_(std::move(binary)), has_pdl_(has_pdl) {}

  void launch(const GpuLaunch& launch) override {
    const CudaDriver& driver = CudaDriver::get();
    driver.launch(function(launch.device, launch.entry), launch.entry,
                  {launch.blocks, launch.further_blocks[0], launch.further_blocks[1]},
                  stream_of(launch.launcher, launch.device), launch.parameters.data(),
                  launch.uses_pdl && has_pdl_);
  }

  bool fits(const Launch& entry, DeviceId device, Launcher& launcher) override {
    return CudaDriver::get().fits(function(device, entry), entry, stream_of(launcher, device));
  }

 private:
  struct Loaded {
    CUmodule module = nullptr;
    std::map<std::string, CUfunction> functions;
  };

  // Loads the module into the current context when it is first needed there.
  CUfunction function(DeviceId device, const Launch& entry) {
    const CudaDriver& driver = CudaDriver::get();
    const uint64_t context = driver.make_current(device);
    const std::lock_guard lock(mutex_);
    Loaded& loaded = loaded_[context];
    CUfunction& found = loaded.functions[entry.entry];
    if (found != nullptr) return found;
    if (loaded.module == nullptr)
      driver.check(driver.cuModuleLoadData(&loaded.module, binary_->image.data()),
                   "loading a kernel");
    return found = driver.function(loaded.module, entry);
  }

  std::shared_ptr<const Binary> binary_;
  bool has_pdl_;
  std::mutex mutex_;
  std::map<uint64_t, Loaded> loaded_;  // Keyed by context.
};

class CudaDevice final : public GpuDevice {
 public:
  explicit CudaDevice(bool has_pdl) : has_pdl_(has_pdl) {}

  [[nodiscard]] std::unique_ptr<Bench> bench(DeviceId device) const override {
    return make_cuda_bench(device);
  }

  std::shared_ptr<GpuModule> load_module(std::shared_ptr<const Binary> binary) override {
    return std::make_shared<CudaModule>(std::move(binary), has_pdl_);
  }

  TensorMap tensor_map(DeviceId device, const TensorMapFormat& format, int64_t address,
                       std::span<const int64_t> layout) override {
    static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));
    const CudaDriver& driver = CudaDriver::get();
    const size_t rank = format.box.size();
    // The driver counts dimensions from the innermost, whose stride it takes to be one element.
    std::vector<cuuint64_t> sizes;
    std::vector<cuuint64_t> strides;
    for (size_t dim = rank; dim-- > 0;) {
      sizes.push_back(layout[dim]);
      strides.push_back(layout[rank + dim] * format.element_bytes);
    }
    if (layout[2 * rank - 1] != 1)
      fail("the last dimension of a tensor descriptor must be contiguous");
    strides.push_back(0);
    const std::vector<uint32_t> box(format.box.rbegin(), format.box.rend());
    const std::vector<uint32_t> steps(rank, 1);
    TensorMap map;
    // The encoder needs a context, and autograd's threads start without one.
    driver.make_current(device);
    driver.check(driver.cuTensorMapEncodeTiled(
                     reinterpret_cast<CUtensorMap*>(&map),
                     static_cast<CUtensorMapDataType>(format.element_type), rank,
                     std::bit_cast<void*>(address), sizes.data(), strides.data() + 1, box.data(),
                     steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                     static_cast<CUtensorMapSwizzle>(format.swizzle),
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 "encoding a tensor map");
    // Drivers up to CUDA 13.1 set a bit that is right only for tensors of 128 KiB or more.
    cuuint64_t bytes = 1;
    for (size_t dim = 0; dim < rank; ++dim) bytes += (sizes[dim] - 1) * strides[dim];
    if (driver.version() <= 13010 && bytes < (128 << 10)) map.words[1] &= ~(int64_t{1} << 21);
    return map;
  }

  bool finish_earlier_work(DeviceId device, Launcher& launcher) override {
    CUstream stream = stream_of(launcher, device);
    if (is_being_captured(device, stream)) return false;
    const CudaDriver& driver = CudaDriver::get();
    launcher.run_unlocked(
        [&] { driver.check(driver.cuStreamSynchronize(stream), "waiting for a stream"); });
    return true;
  }

  // A graph runs in the context that it was captured in, which is the primary one.
  bool can_replay(DeviceId device, Launcher& launcher) override {
    CUstream stream = stream_of(launcher, device);
    return !is_being_captured(device, stream) && CudaDriver::get().is_primary(device, stream);
  }

  std::unique_ptr<GpuGraph> capture(DeviceId device, void* stream,
                                    const std::function<void()>& work) override {
    return capture_cuda_graph(device, static_cast<CUstream>(stream), work);
  }

  std::unique_ptr<Bench> bench_for_user_kernels(DeviceId device) override { return bench(device); }

 private:
  void* new_stream(DeviceId device) override { return new_capture_stream(device); }

  bool has_pdl_;
};

}  // namespace

GpuProperties properties_of(DeviceId device) {
  const CudaDriver& driver = CudaDriver::get();
  const auto ask = [&](CUdevice_attribute attribute) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, attribute, device), "asking about the GPU");
    return value;
  };
  const double transfers_per_ns = 2e-6 * ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  return {10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          transfers_per_ns * ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
          ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          driver.version()};
}

std::shared_ptr<Device> make_cuda_device(bool has_pdl) {
  return std::make_shared<CudaDevice>(has_pdl);
}

}  // namespace fw
