// Times kernels on a stream of its own, in a way that leaves a user's graph capture undisturbed.

#include "runtime/cuda/cuda_bench.h"

#include "runtime/cuda/cuda_driver.h"

namespace fw {
namespace {

class CudaBench final : public Bench {
 public:
  explicit CudaBench(DeviceId device) {
    check(driver_.cuCtxGetCurrent(&callers_context_));
    driver_.make_current(device);
    check(driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_));
    check(driver_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    for (CUevent& event : events_) check(driver_.cuEventCreate(&event, 0U));
  }
  CudaBench(const CudaBench&) = delete;
  CudaBench& operator=(const CudaBench&) = delete;

  ~CudaBench() override {
    for (const CUdeviceptr block : blocks_) driver_.cuMemFreeAsync(block, stream_);
    driver_.cuStreamSynchronize(stream_);
    for (CUevent event : events_) driver_.cuEventDestroy(event);
    driver_.cuStreamDestroy(stream_);
    driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
    driver_.cuCtxSetCurrent(callers_context_);
  }

  void* allocate(int64_t bytes, uint8_t fill) override {
    CUdeviceptr block = 0;
    if (driver_.cuMemAllocAsync(&block, bytes, stream_) != CUDA_SUCCESS) return nullptr;
    blocks_.push_back(block);
    check(driver_.cuMemsetD8Async(block, fill, bytes, stream_));
    return std::bit_cast<void*>(block);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    check(driver_.cuMemcpyDtoDAsync(std::bit_cast<CUdeviceptr>(to),
                                    std::bit_cast<CUdeviceptr>(from), bytes, stream_));
  }

  double nanoseconds(const std::function<void()>& launches) override {
    check(driver_.cuEventRecord(events_[0], stream_));
    launches();
    check(driver_.cuEventRecord(events_[1], stream_));
    check(driver_.cuEventSynchronize(events_[1]));
    float milliseconds = 0;
    check(driver_.cuEventElapsedTime(&milliseconds, events_[0], events_[1]));
    return 1e6 * milliseconds;
  }

  void* stream(DeviceId /*device*/) override { return stream_; }
  int cpu_threads() override { return 1; }

 private:
  void check(CUresult status) const { driver_.check(status, "timing a kernel"); }

  const CudaDriver& driver_ = CudaDriver::get();
  CUcontext callers_context_ = nullptr;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUstream stream_ = nullptr;
  std::array<CUevent, 2> events_{};
  std::vector<CUdeviceptr> blocks_;
};

}  // namespace

std::unique_ptr<Bench> make_cuda_bench(DeviceId device) {
  return std::make_unique<CudaBench>(device);
}

}  // namespace fw
