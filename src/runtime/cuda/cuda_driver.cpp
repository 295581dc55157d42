#include "runtime/cuda/cuda_driver.h"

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
  SharedBytes = 81,
  SharedBytesPerBlock = 97,
};

// From CUfunction_attribute.
constexpr int kMostThreads = 0;
constexpr int kMostTileBytes = 8;
constexpr int kAllowsLargeClusters = 14;

// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  enum class Id : uint32_t {
    Cooperative = 2,
    ClusterSize = 4,
    MayOverlap = 6
  };  // NOLINT(performance-enum-size)
  Id id;
  alignas(8) std::array<unsigned, 16> value;
};
struct LaunchConfiguration {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// The share of the memory bus's peak that a copy reaches.
constexpr double kCopyEfficiency = 0.9;
constexpr int kFirstWithLargeParameters = 12010;
constexpr int kFirstToCaptureOverlaps = 12030;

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
  library_.bind(context_device_, "cuCtxGetDevice");
  library_.bind(context_id_, "cuCtxGetId");
  library_.bind(stream_context_, "cuStreamGetCtx");
  library_.bind(largest_cluster_, "cuOccupancyMaxPotentialClusterSize");
  library_.bind(load_module_, "cuModuleLoadData");
  library_.bind(find_function_, "cuModuleGetFunction");
  library_.bind(launch_, "cuLaunchKernelEx");
  library_.bind(launch_graph_, "cuGraphLaunch");
  library_.bind(capture_status_, "cuStreamIsCapturing");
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
  target.shared_bytes = ask(Attribute::SharedBytes);
  target.shared_bytes_per_block = ask(Attribute::SharedBytesPerBlock);
  if (version_ < kFirstWithLargeParameters) target.parameter_bytes = 4000;
  return target;
}

void* CudaDriver::current_context() const {
  void* current = nullptr;
  check(current_context_(&current), "finding the context");
  return current;
}

void* CudaDriver::primary_context(DeviceId device) const {
  const std::lock_guard lock(mutex_);
  if (device >= std::ssize(contexts_)) contexts_.resize(device + 1);
  if (contexts_[device] == nullptr)
    check(primary_context_(&contexts_[device], device), "finding the context");
  return contexts_[device];
}

uint64_t CudaDriver::make_current(DeviceId device) const {
  if (int found = kCpu; context_device_(&found) != 0 || found != device)
    check(set_context_(primary_context(device)), "entering the context");
  uint64_t id = 0;
  check(context_id_(nullptr, &id), "finding the context");
  return id;
}

bool CudaDriver::is_primary(DeviceId device, void* stream) const {
  void* context = nullptr;
  return stream_context_(stream, &context) == 0 && context == primary_context(device) &&
         context == current_context();
}

void* CudaDriver::load(const std::string& cubin) const {
  void* module = nullptr;
  check(load_module_(&module, cubin.data()), "loading a kernel");
  return module;
}

void* CudaDriver::function(void* module, const Launch& entry) const {
  void* found = nullptr;
  check(find_function_(&found, module, entry.entry.c_str()), "loading a kernel");
  if (entry.dynamic_shared_bytes > 0)
    call("cuFuncSetAttribute", found, kMostTileBytes, static_cast<int>(entry.dynamic_shared_bytes));
  if (entry.cluster > kPortableCluster) call("cuFuncSetAttribute", found, kAllowsLargeClusters, 1);
  return found;
}

bool CudaDriver::fits(void* function, const Launch& entry, void* stream) const {
  int most = 0;
  if (entry.cluster <= kPortableCluster) {
    call("cuFuncGetAttribute", &most, kMostThreads, function);
    return entry.threads <= most;
  }
  const LaunchConfiguration configuration{{static_cast<unsigned>(entry.cluster), 1, 1},
                                          {static_cast<unsigned>(entry.threads), 1, 1},
                                          static_cast<unsigned>(entry.dynamic_shared_bytes),
                                          stream,
                                          nullptr,
                                          0};
  check(largest_cluster_(&most, function, &configuration), "asking about clusters");
  return entry.cluster <= most;
}

void CudaDriver::launch(void* function, const Launch& entry, std::array<int64_t, 3> blocks,
                        void* stream, void** parameters, bool uses_pdl) const {
  using Id = LaunchAttribute::Id;
  std::array<LaunchAttribute, 3> attributes{};
  unsigned used = 0;
  if (entry.is_cooperative) attributes[used++] = {Id::Cooperative, {1}};
  if (entry.cluster > 1)
    attributes[used++] = {Id::ClusterSize, {static_cast<unsigned>(entry.cluster), 1, 1}};
  if (uses_pdl && version_ >= kFirstToCaptureOverlaps) attributes[used++] = {Id::MayOverlap, {1}};
  // The driver refuses the largest number, where one that had wrapped might pass.
  const auto narrowed = [](int64_t many) {
    return static_cast<unsigned>(std::min<int64_t>(many, UINT32_MAX));
  };
  const LaunchConfiguration configuration{
      {narrowed(blocks[0]), narrowed(blocks[1]), narrowed(blocks[2])},
      {static_cast<unsigned>(entry.threads), 1, 1},
      static_cast<unsigned>(entry.dynamic_shared_bytes),
      stream,
      attributes.data(),
      used};
  check(launch_(&configuration, function, parameters, nullptr), "launching a kernel");
}

void CudaDriver::launch_graph(void* graph, void* stream) const {
  check(launch_graph_(graph, stream), "launching a graph");
}

bool CudaDriver::is_capturing(void* stream) const {
  int status = 0;
  check(capture_status_(stream, &status), "asking about a stream");
  return status != 0;
}

}  // namespace fw
