// Times kernels on a stream of its own, in a way that leaves a user's graph capture undisturbed.

#include "runtime/cuda/cuda_bench.h"

#include "runtime/cuda/cuda_driver.h"

namespace fw {
namespace {

class CudaBench final : public Bench {
 public:
  explicit CudaBench(DeviceId device) {
    driver_.call("cuCtxGetCurrent", &callers_context_);
    driver_.make_current(device);
    driver_.call("cuThreadExchangeStreamCaptureMode", &capture_mode_);
    driver_.call("cuStreamCreate", &stream_, kNonBlocking);
    for (void*& event : events_) driver_.call("cuEventCreate", &event, 0U);
  }
  CudaBench(const CudaBench&) = delete;
  CudaBench& operator=(const CudaBench&) = delete;

  ~CudaBench() override {
    for (void* block : blocks_) driver_.try_call("cuMemFreeAsync", block, stream_);
    driver_.try_call("cuStreamSynchronize", stream_);
    for (void* event : events_) driver_.try_call("cuEventDestroy_v2", event);
    driver_.try_call("cuStreamDestroy_v2", stream_);
    driver_.try_call("cuThreadExchangeStreamCaptureMode", &capture_mode_);
    driver_.try_call("cuCtxSetCurrent", callers_context_);
  }

  void* allocate(int64_t bytes, uint8_t fill) override {
    void* block = nullptr;
    if (driver_.try_call("cuMemAllocAsync", &block, bytes, stream_) != 0) return nullptr;
    blocks_.push_back(block);
    driver_.call("cuMemsetD8Async", block, fill, bytes, stream_);
    return block;
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    driver_.call("cuMemcpyDtoDAsync_v2", to, from, bytes, stream_);
  }

  double nanoseconds(const std::function<void()>& launches) override {
    driver_.call("cuEventRecord", events_[0], stream_);
    launches();
    driver_.call("cuEventRecord", events_[1], stream_);
    driver_.call("cuEventSynchronize", events_[1]);
    float milliseconds = 0;
    driver_.call("cuEventElapsedTime", &milliseconds, events_[0], events_[1]);
    return 1e6 * milliseconds;
  }

  void* stream(DeviceId /*device*/) override { return stream_; }
  int cpu_threads() override { return 1; }

 private:
  const CudaDriver& driver_ = CudaDriver::get();
  void* callers_context_ = nullptr;
  int capture_mode_ = kRelaxedCapture;
  void* stream_ = nullptr;
  std::array<void*, 2> events_{};
  std::vector<void*> blocks_;
};

}  // namespace

std::unique_ptr<Bench> make_cuda_bench(DeviceId device) {
  return std::make_unique<CudaBench>(device);
}

}  // namespace fw
