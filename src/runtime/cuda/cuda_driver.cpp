#include "runtime/cuda/cuda_driver.h"
#include "support/shared_library.h"

namespace fw {
namespace {

constexpr int kFirstToCapturePdl = 12030;

CUlaunchConfig configuration_of(const Launch& entry, std::array<int64_t, 3> blocks,
                                CUstream stream) {
  // The driver refuses UINT32_MAX, whereas a number that had wrapped might pass.
  const auto narrowed = [](int64_t many) {
    return static_cast<unsigned>(std::min<int64_t>(many, UINT32_MAX));
  };
  return {narrowed(blocks[0]),
          narrowed(blocks[1]),
          narrowed(blocks[2]),
          narrowed(entry.threads),
          1,
          1,
          narrowed(entry.dynamic_shared_bytes),
          stream,
          nullptr,
          0};
}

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

CudaDriver::CudaDriver() {
  const SharedLibrary library = open_driver();
#define FW_NAME_OF(function) #function
#define FW_BIND(function) library.bind(function, FW_NAME_OF(function));
  FW_DRIVER_FUNCTIONS(FW_BIND)
#undef FW_BIND
#undef FW_NAME_OF
  check(cuDriverGetVersion(&version_), "asking for the driver's version");
  check(cuInit(0), "starting the NVIDIA driver (check that nvidia-smi works)");
}

void CudaDriver::check(CUresult status, const char* action) const {
  if (status == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(status, &text);
  fail("CUDA error while ", action, ": ", text != nullptr ? text : cat("code ", int{status}));
}

CUcontext CudaDriver::primary_context(DeviceId device) const {
  const std::lock_guard lock(mutex_);
  if (device >= std::ssize(contexts_)) contexts_.resize(device + 1);
  if (contexts_[device] == nullptr)
    check(cuDevicePrimaryCtxRetain(&contexts_[device], device), "finding the context");
  return contexts_[device];
}

uint64_t CudaDriver::make_current(DeviceId device) const {
  if (CUdevice found = kCpu; cuCtxGetDevice(&found) != CUDA_SUCCESS || found != device)
    check(cuCtxSetCurrent(primary_context(device)), "entering the context");
  unsigned long long id = 0;
  check(cuCtxGetId(nullptr, &id), "finding the context");
  return id;
}

bool CudaDriver::is_primary(DeviceId device, CUstream stream) const {
  CUcontext of_stream = nullptr;
  CUcontext current = nullptr;
  check(cuCtxGetCurrent(&current), "finding the context");
  return cuStreamGetCtx(stream, &of_stream) == CUDA_SUCCESS &&
         of_stream == primary_context(device) && of_stream == current;
}

CUfunction CudaDriver::function(CUmodule module, const Launch& entry) const {
  CUfunction found = nullptr;
  check(cuModuleGetFunction(&found, module, entry.entry.c_str()), "loading a kernel");
  const auto set = [&](CUfunction_attribute attribute, int64_t value) {
    check(cuFuncSetAttribute(found, attribute, static_cast<int>(value)), "preparing a kernel");
  };
  if (entry.dynamic_shared_bytes > 0)
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, entry.dynamic_shared_bytes);
  if (entry.cluster > kPortableCluster) set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  return found;
}

bool CudaDriver::fits(CUfunction function, const Launch& entry, CUstream stream) const {
  int most = 0;
  if (entry.cluster <= kPortableCluster) {
    check(cuFuncGetAttribute(&most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function),
          "asking about a kernel");
    return entry.threads <= most;
  }
  const CUlaunchConfig configuration = configuration_of(entry, {entry.cluster, 1, 1}, stream);
  check(cuOccupancyMaxPotentialClusterSize(&most, function, &configuration),
        "asking about clusters");
  return entry.cluster <= most;
}

void CudaDriver::launch(CUfunction function, const Launch& entry, std::array<int64_t, 3> blocks,
                        CUstream stream, void** parameters, bool uses_pdl) const {
  std::array<CUlaunchAttribute, 3> attributes{};
  CUlaunchConfig configuration = configuration_of(entry, blocks, stream);
  configuration.attrs = attributes.data();
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes[configuration.numAttrs].id = id;
    return attributes[configuration.numAttrs++].value;
  };
  if (entry.is_cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (entry.cluster > 1)
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(entry.cluster),
                                                             1, 1};
  if (uses_pdl && version_ >= kFirstToCapturePdl)
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  check(cuLaunchKernelEx(&configuration, function, parameters, nullptr), "launching a kernel");
}

}  // namespace fw
