// Where the runtime gets the kernels that it lacks.
#pragma once

#include "runtime/compiled_kernel.h"
#include "runtime/executor/variants.h"
#include "userkernel/user_kernel.h"

namespace fw {

// Any thread may call it.
class KernelProvider {
 public:
  struct Request {
    LaunchVariants* launch;
    LaunchVariants::Key key;
    int node;  // This node needs the variant first.
  };

  virtual ~KernelProvider() = default;

  // Gives one kernel for each request.
  virtual std::vector<CompiledKernel> kernels(const Program& program,
                                              std::span<const Request> requests) = 0;
  // `values` has an address or an integer for each argument. Throws BuildFailed.
  virtual UserBinary user_kernel(const UserKernel& kernel, int config,
                                 const std::vector<int64_t>& values, DeviceId device) = 0;
  virtual CompiledKernel copy_kernel() = 0;
  // False if it can give only kernels that were built before.
  virtual bool can_compile(DeviceId device) = 0;
};

}  // namespace fw
