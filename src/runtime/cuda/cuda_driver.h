// The few functions of libcuda that we call. It is loaded at the first use.
#pragma once

#include <cuda.h>

#include <mutex>

#include "ir/launch.h"

namespace fw {

// cuda.h makes some of these names stand for versioned ones. CUDA 12.0 has them all.
// clang-format off
#define FW_DRIVER_FUNCTIONS(each)                                                                 \
  each(cuCtxGetCurrent) each(cuCtxGetDevice) each(cuCtxGetId) each(cuCtxSetCurrent)               \
  each(cuDeviceGetAttribute) each(cuDevicePrimaryCtxRetain) each(cuDriverGetVersion)              \
  each(cuEventCreate) each(cuEventDestroy) each(cuEventElapsedTime) each(cuEventRecord)           \
  each(cuEventSynchronize) each(cuFuncGetAttribute) each(cuFuncSetAttribute)                      \
  each(cuGetErrorString) each(cuGraphDestroy) each(cuGraphExecDestroy) each(cuGraphGetNodes)      \
  each(cuGraphInstantiateWithFlags) each(cuGraphLaunch) each(cuGraphMemcpyNodeGetParams)          \
  each(cuGraphNodeGetType) each(cuInit) each(cuLaunchKernelEx) each(cuMemAllocAsync)              \
  each(cuMemFreeAsync) each(cuMemcpyDtoDAsync) each(cuMemsetD8Async) each(cuModuleGetFunction)    \
  each(cuModuleLoadData) each(cuOccupancyMaxPotentialClusterSize) each(cuPointerGetAttribute)     \
  each(cuStreamBeginCapture) each(cuStreamCreate) each(cuStreamDestroy) each(cuStreamEndCapture)  \
  each(cuStreamGetCtx) each(cuStreamIsCapturing) each(cuStreamSynchronize)                        \
  each(cuTensorMapEncodeTiled) each(cuThreadExchangeStreamCaptureMode)
// clang-format on

class CudaDriver {
 public:
  static const CudaDriver& get();

#define FW_POINTER(function) decltype(&::function) function = nullptr;  // NOLINT(*-parentheses)
  FW_DRIVER_FUNCTIONS(FW_POINTER)
#undef FW_POINTER

  // Throws Error unless `status` is success.
  void check(CUresult status, const char* action) const;
  [[nodiscard]] int version() const { return version_; }

  // Gives the thread a context on `device`, which it may lack if it has only allocated from
  // PyTorch's cache. A user's own context stays. Returns the context's unique id.
  uint64_t make_current(DeviceId device) const;  // NOLINT(*-use-nodiscard)
  // Gives false if the stream or the thread is in a context of the user's, such as a green one.
  [[nodiscard]] bool is_primary(DeviceId device, CUstream stream) const;

  // These work in the current context.
  [[nodiscard]] CUfunction function(CUmodule module, const Launch& entry) const;
  [[nodiscard]] bool fits(CUfunction function, const Launch& entry, CUstream stream) const;
  void launch(CUfunction function, const Launch& entry, std::array<int64_t, 3> blocks,
              CUstream stream, void** parameters, bool uses_pdl) const;

 private:
  CudaDriver();

  [[nodiscard]] CUcontext primary_context(DeviceId device) const;

  int version_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<CUcontext> contexts_;  // Indexed by device.
};

}  // namespace fw
