#pragma once

#include "runtime/cuda/cuda_driver.h"
#include "runtime/cuda/gpu_device.h"

// The driver's side of CUDA graphs.
namespace fw {

CUstream new_capture_stream(DeviceId device);
bool is_being_captured(DeviceId device, CUstream stream);
// Throws Error if the launches of `work` make no graph that is safe to replay.
std::unique_ptr<GpuGraph> capture_cuda_graph(DeviceId device, CUstream stream,
                                             const std::function<void()>& work);

}  // namespace fw
