#include "runtime/cuda_driver.h"

namespace fw {
namespace {

// From CUdevice_attribute.
enum class Attribute : uint8_t {
  Multiprocessors = 16,
  MemoryKilohertz = 36,
  BusBits = 37,
  L2Bytes = 38,
  Major = 75,
  Minor = 76,
};

// The share of the memory bus's peak that a copy reaches.
constexpr double kCopyEfficiency = 0.9;
constexpr int kFirstWithLargeParameters = 12010;

SharedLibrary open_driver() {
  std::string reason;
  auto library = SharedLibrary::open("libcuda.so.1", reason);
  if (!library) {
    fail("Fusewire cannot load the NVIDIA driver (", reason,
         "). Install the driver for your GPU; in a container, start it with access to the GPU.");
  }
  return std::move(*library);
}

}  // namespace

const CudaDriver& CudaDriver::get() {
  static const CudaDriver driver;
  return driver;
}

CudaDriver::CudaDriver() : library_(open_driver()) {
  library_.bind(error_text_, "cuGetErrorString");
  library_.bind(attribute_, "cuDeviceGetAttribute");
  library_.bind(current_context_, "cuCtxGetCurrent");
  library_.bind(primary_context_, "cuDevicePrimaryCtxRetain");
  library_.bind(set_context_, "cuCtxSetCurrent");
  library_.bind(load_module_, "cuModuleLoadData");
  library_.bind(find_function_, "cuModuleGetFunction");
  library_.bind(launch_, "cuLaunchKernel");
  call("cuDriverGetVersion", &version_);
  check(try_call("cuInit", 0U), "starting the NVIDIA driver (check that nvidia-smi works)");
}

void CudaDriver::check(int status, const char* action) const {
  if (status == 0) return;
  const char* text = nullptr;
  error_text_(status, &text);
  fail("CUDA error while ", action, ": ", text != nullptr ? text : cat("code ", status));
}

Target CudaDriver::describe(DeviceId device) const {
  const auto ask = [&](Attribute attribute) {
    int value = 0;
    check(attribute_(&value, static_cast<int>(attribute), device), "asking about the GPU");
    return value;
  };
  const double peak = 2e-6 * ask(Attribute::MemoryKilohertz) * ask(Attribute::BusBits) / 8;
  Target target = Target::gpu(10 * ask(Attribute::Major) + ask(Attribute::Minor),
                              ask(Attribute::Multiprocessors),
                              std::max(kCopyEfficiency * peak, 100.0), ask(Attribute::L2Bytes));
  if (version_ < kFirstWithLargeParameters) target.parameter_bytes = 4000;
  return target;
}

void CudaDriver::make_current(DeviceId device) const {
  void* current = nullptr;
  check(current_context_(&current), "finding the context");
  const std::lock_guard lock(mutex_);
  if (device >= std::ssize(contexts_)) contexts_.resize(device + 1);
  if (contexts_[device] == nullptr)
    check(primary_context_(&contexts_[device], device), "finding the context");
  if (current != contexts_[device]) check(set_context_(contexts_[device]), "entering the context");
}

void* CudaDriver::load(const std::string& cubin) const {
  void* module = nullptr;
  check(load_module_(&module, cubin.data()), "loading a kernel");
  return module;
}

void* CudaDriver::function(void* module, const std::string& name) const {
  void* found = nullptr;
  check(find_function_(&found, module, name.c_str()), "loading a kernel");
  return found;
}

void CudaDriver::launch(void* function, unsigned blocks, unsigned threads, void* stream,
                        void** parameters) const {
  check(launch_(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, nullptr),
        "launching a kernel");
}

}  // namespace fw
