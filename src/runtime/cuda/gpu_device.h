#pragma once

#include <atomic>

#include "jit/binary_cache.h"
#include "runtime/device.h"
#include "userkernel/user_kernel.h"

// What a GPU and its stand-in for tests share: all but compiling and launching.
namespace fw {

struct GpuLaunch {
  const Launch& entry;
  int64_t blocks;
  std::span<void*> parameters;  // The address of each, as cuLaunchKernel takes them.
  DeviceId device;
  Launcher& launcher;
  // If the module checks them: a start and an end for each range that the kernel may touch.
  std::span<char* const> bounds;
  bool uses_pdl;                                    // With the end of the launch before it.
  std::array<int64_t, 2> further_blocks = {1, 1};   // Along y and z.
  size_t first_parameter_bytes = sizeof(uint64_t);  // A stand-in copies one word of each other.
};

// A CUtensorMap.
struct alignas(128) TensorMap {
  std::array<int64_t, 16> words = {};
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;
  virtual void launch(const GpuLaunch& launch) = 0;
  // False if the driver would refuse so many threads in a block, or blocks in a cluster.
  virtual bool fits(const Launch& /*entry*/, DeviceId /*device*/, Launcher& /*launcher*/) {
    return true;
  }

  bool checks_bounds = false;
  int registers = 0;
  int spilled_bytes = 0;
};

class GpuGraph {
 public:
  virtual ~GpuGraph() = default;
  virtual void launch(void* stream) const = 0;
};

struct GpuCopy {
  void* to;
  void* from;
  int64_t bytes;
};
class GpuCopier;

// Without its preludes.
std::string gpu_code_of(const PlannedLaunch& launch_plan);

class GpuDevice : public Device {
 public:
  using Device::Device;
  Runnables build(std::span<const PlannedLaunch> batch) final;

  // These serve users' Triton kernels.
  virtual std::shared_ptr<GpuModule> load(std::string image) = 0;
  // What Triton is to link, so that spliced code can call these.
  std::string library_of(std::vector<ScalarFunction> functions);
  // `layout` has the sizes and then the strides.
  virtual TensorMap tensor_map(DeviceId device, const TensorMapFormat& format, int64_t address,
                               std::span<const int64_t> layout) = 0;
  // Waits for the launcher's stream. False if that is being captured.
  virtual bool finish_earlier_work(DeviceId device, Launcher& launcher) = 0;
  virtual std::unique_ptr<Bench> bench_for_user_kernels(DeviceId device) = 0;

  // The graphs that replay on one stream never run at one time, so they share a pool.
  struct GraphPool {
    void* stream = nullptr;
    void* capture_stream = nullptr;
    std::weak_ptr<Ref> pool;
    std::atomic<bool> is_taken = false;
  };
  // Taken for the caller. Null if it is taken already, or if other streams have all lanes.
  GraphPool* take_graph_pool(DeviceId device, void* stream);
  // False if the launcher's stream is being captured, or is confined to a part of the device.
  virtual bool can_replay(DeviceId device, Launcher& launcher) = 0;
  // What `work` launches on `stream` goes into the graph, and does not run.
  virtual std::unique_ptr<GpuGraph> capture(DeviceId device, void* stream,
                                            const std::function<void()>& work) = 0;
  // It is built at its first use.
  const GpuCopier& copier();
  // No other replay comes between the copies and the graph.
  void replay(const GpuGraph& graph, std::span<const GpuCopy> before,
              std::span<const GpuCopy> after, DeviceId device, Launcher& launcher);

 protected:
  virtual void* new_stream(DeviceId device) = 0;
  virtual std::string compile_library(const std::vector<ScalarFunction>& functions) = 0;
  virtual BinaryCache<GpuModule>::Toolchain toolchain() = 0;

 private:
  BinaryCache<GpuModule> modules_;
  std::mutex mutex_;
  std::map<std::vector<ScalarFunction>, std::string> libraries_;
  std::once_flag has_copier_;
  std::shared_ptr<GpuCopier> copier_;
  std::mutex replaying_;  // It also guards the lanes.
  // Each has a pool and cuBLAS's workspaces of its own, so there are few.
  std::map<DeviceId, std::array<GraphPool, 4>> graph_pools_;
};

}  // namespace fw
