#pragma once

#include "runtime/device.h"

namespace fw {

std::unique_ptr<Bench> make_cuda_bench(DeviceId device);

}  // namespace fw
