#pragma once

#include "runtime/graphs/recent.h"
#include "runtime/graphs/recording.h"

namespace fw {

// Runs an executable's instructions, and replays as CUDA graphs the segments that come up again.
// Whatever it cannot or may not replay runs launch by launch, with the same results.
class Replayer {
 public:
  // Gives null if no sizes could make a segment worth capturing.
  static std::shared_ptr<Replayer> make(const Executable& executable, Capture capture);
  Replayer(const Executable& executable, Capture capture, std::vector<Cut> cuts);

  void run(const Executable& executable, Frame& frame, Host& host);

 private:
  struct Planned {
    Segment segment;
    std::vector<void*> last_addresses = {};  // Indexed like Segment::outside.
    bool has_failed = false;
  };
  using Plan = std::vector<Planned>;

  void run_ranges(const Executable& executable, Frame& frame, Host& host);
  void run_segment(const Executable& executable, Planned& planned, Frame& frame, int64_t settings,
                   Host& host);
  static void prepare(const Executable& executable, const Plan& plan, Host& host);
  Plan* plan_for(const Executable& executable, CaptureRange range, Frame& frame);
  // Fills found_ and key_. Gives false if a tensor is not what a graph can take.
  bool inspect(Planned& planned, const Frame& frame, int64_t settings, Host& host);
  const Recording* recording_for(const Executable& executable, Planned& planned, const Frame& frame,
                                 Host& host);
  void refuse_calls_like(const Executable& executable, int step);

  SegmentPlanner planner_;
  std::atomic<bool> is_taken_ = false;  // The rest belongs to the thread that has set this.
  std::vector<Cut> cuts_;
  std::vector<CaptureRange> ranges_;
  bool are_cuts_new_ = false;
  bool has_prepared_ = false;
  int64_t runs_ = 0;
  Sightings sightings_;
  Recent<Plan> plans_;
  Recent<std::unique_ptr<Recording>> recordings_;
  Numbers key_;
  std::vector<Found> found_;
};

}  // namespace fw
