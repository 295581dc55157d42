#pragma once

#include <atomic>

#include "runtime/device.h"

// What a real GPU and hosted CUDA share: everything but the calls to the driver.
namespace fw {

struct GpuLaunch {
  const Launch& entry;
  int64_t blocks;
  std::span<void*> parameters;  // These point to the values, as for cuLaunchKernel.
  DeviceId device;
  Launcher& launcher;
  bool uses_pdl;                                   // Programmatic dependent launch (PDL).
  std::array<int64_t, 2> further_blocks = {1, 1};  // These are the grid's y and z.
};

// A CUtensorMap.
struct alignas(128) TensorMap {
  std::array<int64_t, 16> words = {};
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;
  virtual void launch(const GpuLaunch& launch) = 0;
  // Gives false if the driver would refuse so many threads in a block, or blocks in a cluster.
  virtual bool fits(const Launch& /*entry*/, DeviceId /*device*/, Launcher& /*launcher*/) {
    return true;
  }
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
class KernelProvider;

class GpuDevice : public Device {
 public:
  std::unique_ptr<Runnable> load(CompiledKernel compiled) override;
  virtual std::shared_ptr<GpuModule> load_module(std::shared_ptr<const Binary> binary) = 0;

  // `layout` has the sizes and then the strides.
  virtual TensorMap tensor_map(DeviceId device, const TensorMapFormat& format, int64_t address,
                               std::span<const int64_t> layout) = 0;
  // Waits for the launcher's stream. Gives false if that is being captured.
  virtual bool finish_earlier_work(DeviceId device, Launcher& launcher) = 0;
  virtual std::unique_ptr<Bench> bench_for_user_kernels(DeviceId device) = 0;

  // The graphs that replay on one stream never run at one time, so they share a pool.
  struct GraphPool {
    void* stream = nullptr;
    void* capture_stream = nullptr;
    std::weak_ptr<Ref> pool;
    std::atomic<bool> is_taken = false;
  };
  // Takes the stream's pool. Gives null if it is taken already, or if other streams have all pools.
  GraphPool* take_graph_pool(DeviceId device, void* stream);
  // Gives false if the launcher's stream is being captured, or is confined to some of the SMs.
  virtual bool can_replay(DeviceId device, Launcher& launcher) = 0;
  // What `work` launches on `stream` goes into the graph, and does not run.
  virtual std::unique_ptr<GpuGraph> capture(DeviceId device, void* stream,
                                            const std::function<void()>& work) = 0;
  // A replay needs the CopyKernel, which the first call of this gets from `provider`.
  void prepare_to_replay(KernelProvider& provider);
  // No other replay comes between the copies and the graph.
  void replay(const GpuGraph& graph, std::span<const GpuCopy> before,
              std::span<const GpuCopy> after, DeviceId device, Launcher& launcher);

 protected:
  virtual void* new_stream(DeviceId device) = 0;

 private:
  LoadedBinaries<GpuModule> modules_;
  std::once_flag has_copier_;
  std::shared_ptr<GpuCopier> copier_;
  std::mutex replaying_;  // It also guards the pools.
  // Each pool has its own memory and cuBLAS workspaces, so there are few.
  std::map<DeviceId, std::array<GraphPool, 4>> graph_pools_;
};

}  // namespace fw
