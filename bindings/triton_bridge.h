#pragma once

#include <nanobind/nanobind.h>

#include "userkernel/user_kernel.h"

namespace fw {

// From a dict of _graph.UserKernel by callee.
UserKernels import_user_kernels(nanobind::handle kernels);

}  // namespace fw
