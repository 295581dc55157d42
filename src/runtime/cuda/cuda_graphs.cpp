#include "runtime/cuda/cuda_graphs.h"

#include "runtime/cuda/cuda_driver.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr const char* kCapturing = "capturing a CUDA graph";

// A replay would read host memory that has since been given to something else.
bool stays_on_device(CUgraphNode node) {
  const CudaDriver& driver = CudaDriver::get();
  CUgraphNodeType type{};
  driver.check(driver.cuGraphNodeGetType(node, &type), kCapturing);
  if (type != CU_GRAPH_NODE_TYPE_MEMCPY)
    return type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMSET ||
           type == CU_GRAPH_NODE_TYPE_EMPTY;
  CUDA_MEMCPY3D copy{};
  driver.check(driver.cuGraphMemcpyNodeGetParams(node, &copy), kCapturing);
  const auto is_on_device = [&](CUmemorytype given, CUdeviceptr address) {
    CUmemorytype found{};
    return given != CU_MEMORYTYPE_HOST &&
           driver.cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) ==
               CUDA_SUCCESS &&
           found == CU_MEMORYTYPE_DEVICE;
  };
  return is_on_device(copy.srcMemoryType, copy.srcDevice) &&
         is_on_device(copy.dstMemoryType, copy.dstDevice);
}

class CudaGraph final : public GpuGraph {
 public:
  explicit CudaGraph(CUgraph graph) {
    size_t size = 0;
    driver_.check(driver_.cuGraphGetNodes(graph, nullptr, &size), kCapturing);
    std::vector<CUgraphNode> nodes(size);
    if (size > 0) driver_.check(driver_.cuGraphGetNodes(graph, nodes.data(), &size), kCapturing);
    if (!std::ranges::all_of(nodes, stays_on_device))
      fail("an operator copies from or to the host, or has other work there");
    driver_.check(driver_.cuGraphInstantiateWithFlags(&executable_, graph, 0), kCapturing);
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  // The garbage collector may bring us here in the middle of the user's own capture.
  ~CudaGraph() override {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver_.cuThreadExchangeStreamCaptureMode(&mode);
    driver_.cuGraphExecDestroy(executable_);
    driver_.cuThreadExchangeStreamCaptureMode(&mode);
  }

  void launch(void* stream) const override {
    driver_.check(driver_.cuGraphLaunch(executable_, static_cast<CUstream>(stream)),
                  "launching a graph");
  }

 private:
  const CudaDriver& driver_ = CudaDriver::get();
  CUgraphExec executable_ = nullptr;
};

}  // namespace

CUstream new_capture_stream(DeviceId device) {
  const CudaDriver& driver = CudaDriver::get();
  driver.make_current(device);
  CUstream stream = nullptr;
  driver.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return stream;
}

bool is_being_captured(DeviceId device, CUstream stream) {
  const CudaDriver& driver = CudaDriver::get();
  driver.make_current(device);
  CUstreamCaptureStatus status{};
  driver.check(driver.cuStreamIsCapturing(stream, &status), "asking about a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::unique_ptr<GpuGraph> capture_cuda_graph(DeviceId device, CUstream stream,
                                             const std::function<void()>& work) {
  const CudaDriver& driver = CudaDriver::get();
  driver.make_current(device);
  CUgraph graph = nullptr;
  const auto destroy = [&](CUgraph* made) {
    if (*made != nullptr) driver.cuGraphDestroy(*made);
  };
  const std::unique_ptr<CUgraph, decltype(destroy)> owner(&graph, destroy);
  // In the other modes, what any thread allocates or queries during a capture would fail.
  driver.check(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), kCapturing);
  try {
    work();
  } catch (...) {
    driver.cuStreamEndCapture(stream, &graph);
    throw;
  }
  driver.check(driver.cuStreamEndCapture(stream, &graph), kCapturing);
  return std::make_unique<CudaGraph>(graph);
}

}  // namespace fw
