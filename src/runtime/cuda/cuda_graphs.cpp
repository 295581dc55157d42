#include "runtime/cuda/cuda_graphs.h"

#include "runtime/cuda/cuda_driver.h"

namespace fw {
namespace {

// From CUgraphNodeType, CUmemorytype and CUpointer_attribute.
constexpr int kKernelNode = 0;
constexpr int kCopyNode = 1;
constexpr int kFillNode = 2;
constexpr int kEmptyNode = 5;
constexpr unsigned kHostMemory = 1;
constexpr unsigned kDeviceMemory = 2;
constexpr int kMemoryTypeOfPointer = 2;

// CUDA_MEMCPY3D.
struct CopyParameters {
  struct Side {
    std::array<size_t, 4> position;
    unsigned memory_type;
    void* on_host;
    void* on_device;
    std::array<size_t, 4> unused;
  };
  std::array<Side, 2> sides;
  std::array<size_t, 3> extents;
};

// A replay would read host memory that has since been given to something else.
bool stays_on_device(void* node) {
  const CudaDriver& driver = CudaDriver::get();
  int type = 0;
  driver.call("cuGraphNodeGetType", node, &type);
  if (type != kCopyNode) return type == kKernelNode || type == kFillNode || type == kEmptyNode;
  CopyParameters copy{};
  driver.call("cuGraphMemcpyNodeGetParams", node, &copy);
  return std::ranges::all_of(copy.sides, [&](const CopyParameters::Side& side) {
    unsigned memory = 0;
    return side.memory_type != kHostMemory &&
           driver.try_call("cuPointerGetAttribute", &memory, kMemoryTypeOfPointer,
                           side.on_device) == 0 &&
           memory == kDeviceMemory;
  });
}

class CudaGraph final : public GpuGraph {
 public:
  explicit CudaGraph(void* graph) {
    size_t size = 0;
    driver_.call("cuGraphGetNodes", graph, nullptr, &size);
    std::vector<void*> nodes(size);
    if (size > 0) driver_.call("cuGraphGetNodes", graph, nodes.data(), &size);
    if (!std::ranges::all_of(nodes, stays_on_device))
      fail("an operator copies from or to the host, or has other work there");
    driver_.call("cuGraphInstantiateWithFlags", &executable_, graph, uint64_t{0});
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  // The garbage collector may bring us here in the middle of the user's own capture.
  ~CudaGraph() override {
    int mode = kRelaxedCapture;
    driver_.try_call("cuThreadExchangeStreamCaptureMode", &mode);
    driver_.try_call("cuGraphExecDestroy", executable_);
    driver_.try_call("cuThreadExchangeStreamCaptureMode", &mode);
  }

  void launch(void* stream) const override { driver_.launch_graph(executable_, stream); }

 private:
  const CudaDriver& driver_ = CudaDriver::get();
  void* executable_ = nullptr;
};

}  // namespace

void* new_capture_stream(DeviceId device) {
  CudaDriver::get().make_current(device);
  void* stream = nullptr;
  CudaDriver::get().call("cuStreamCreate", &stream, kNonBlocking);
  return stream;
}

bool is_being_captured(DeviceId device, void* stream) {
  CudaDriver::get().make_current(device);
  return CudaDriver::get().is_capturing(stream);
}

std::unique_ptr<GpuGraph> capture_cuda_graph(DeviceId device, void* stream,
                                             const std::function<void()>& work) {
  const CudaDriver& driver = CudaDriver::get();
  driver.make_current(device);
  void* graph = nullptr;
  const auto destroy = [&](void** made) {
    if (*made != nullptr) driver.try_call("cuGraphDestroy", *made);
  };
  const std::unique_ptr<void*, decltype(destroy)> owner(&graph, destroy);
  driver.call("cuStreamBeginCapture_v2", stream, kRelaxedCapture);
  try {
    work();
  } catch (...) {
    driver.try_call("cuStreamEndCapture", stream, &graph);
    throw;
  }
  driver.call("cuStreamEndCapture", stream, &graph);
  return std::make_unique<CudaGraph>(graph);
}

}  // namespace fw
