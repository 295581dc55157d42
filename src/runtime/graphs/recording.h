#pragma once

#include "runtime/cuda/gpu_device.h"
#include "runtime/executor/frame.h"
#include "runtime/graphs/segments.h"

namespace fw {

// The state of a segment's outside buffer in one run.
struct Found {
  TensorFacts tensor;  // Its data is null if it is empty or absent.
  bool is_staged = false;

  // A staged copy has the address of its original, modulo this.
  static constexpr int64_t kKeptAlignment = 16;
};

// A segment as a CUDA graph, for one set of sizes and one stream.
class Recording {
 public:
  struct Attempt {
    std::unique_ptr<Recording> recording;
    bool may_work_later = false;
    int failed_step = kNone;
  };
  // Runs nothing on the GPU, and leaves the frame as it is.
  static Attempt capture(const Segment& segment, std::span<const Found> outside, const Frame& frame,
                         GpuDevice& gpu, Host& host);

  // Has the effect of the segment's instructions.
  void replay(const Segment& segment, std::span<const Found> outside, Frame& frame, GpuDevice& gpu,
              Host& host) const;

 private:
  // A tensor in the pool. Each replay copies it from or to a tensor outside.
  struct Shape {
    DType dtype = DType::U8;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    char* data = nullptr;
    int64_t bytes = 0;
  };
  struct Output {
    Ref constant = no_ref();  // This is set unless the result is a tensor that the GPU computes.
    int block = kNone;        // With kNone, the result lies in an outside buffer.
    Shape shape;
    int64_t offset = 0;  // Counted in elements.
    bool is_whole = false;
  };

  static Shape shape_of(const TensorFacts& tensor);
  void stage(const Segment& segment, std::span<const Found> outside, const Frame& frame,
             Frame& twin, Host& host);
  void note_results(const Segment& segment, std::span<const Found> outside, const Frame& twin,
                    Host& host);
  void place_in_block(std::span<Output*> sharers);

  std::shared_ptr<Ref> pool_;
  std::unique_ptr<GpuGraph> graph_;
  std::vector<Shape> staged_;  // Indexed like Segment::outside.
  std::vector<Shape> blocks_;
  std::vector<Output> outputs_;  // Indexed like Segment::results.
};

}  // namespace fw
