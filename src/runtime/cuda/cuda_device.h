// A real GPU. The driver is loaded only once something runs on it, or asks about it.
#pragma once

#include "runtime/device.h"

namespace fw {

// What the driver says about a GPU.
struct GpuProperties {
  int sm;  // This is 90 for sm_90.
  int sms;
  double peak_bytes_per_ns;
  int l2_bytes;
  int shared_bytes_per_sm;
  int shared_bytes_per_block;
  int driver_version;  // This is 12010 for CUDA 12.1.
};

GpuProperties properties_of(DeviceId device);

std::shared_ptr<Device> make_cuda_device(bool has_pdl);

}  // namespace fw
