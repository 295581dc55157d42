#pragma once

#include "lower/lowering.h"

namespace fw {

// Lowers each collective to two calls. The first starts it, and gives buffers that only the second
// reads. That one waits, gives their next versions, and reads the inputs too. So the ordinary rules
// for buffers keep everything else away from what is in flight.
class CollectiveLowering {
 public:
  explicit CollectiveLowering(Lowering& lowering) : lowering_(lowering) {}

  // Waits for those of the operator's arguments that are in flight.
  void finish_for(const AtenNode& node);
  void finish_all();

  void start(const AtenNode& node);
  void wait(const AtenNode& node);

 private:
  struct Flight {
    Call start;
    std::vector<int> results;  // These are ids of values.
    int operators = 0;
  };

  Tensor as_sent(int value);
  Tensor to_overwrite(int value);
  void finish(Flight& flight);

  Lowering& lowering_;
  std::vector<Flight> flights_;
  bool is_last_open_ = false;     // Another operator is to join its bucket.
  std::map<int, int> flight_of_;  // The key is a value.
};

}  // namespace fw
