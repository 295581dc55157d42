#pragma once

#include "runtime/cuda/gpu_device.h"

// The driver's side of CUDA graphs.
namespace fw {

void* new_capture_stream(DeviceId device);
bool is_being_captured(DeviceId device, void* stream);
// Throws Error if the launches of `work` make no graph that is safe to replay.
std::unique_ptr<GpuGraph> capture_cuda_graph(DeviceId device, void* stream,
                                             const std::function<void()>& work);

}  // namespace fw
