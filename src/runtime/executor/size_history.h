#pragma once

#include <mutex>

#include "runtime/graphs/recent.h"

namespace fw {

// Tells recurring sizes from those that come only once or twice. Any thread may use it.
class SizeHistory {
 public:
  // One call, as far as its sizes are known.
  struct Visit {
    int64_t number = 0;
    uint64_t sizes = 0;
    bool is_recurring = true;  // These very sizes have come at least twice before.
  };

  void update(Visit& visit, const Numbers& symbols) {
    const uint64_t sizes = HashOfNumbers()(symbols);
    if (visit.number != 0 && visit.sizes == sizes) return;
    const std::lock_guard lock(mutex_);
    visit = {++visits_, sizes, seen_.repeats(sizes) && seen_twice_.repeats(sizes)};
  }

 private:
  std::mutex mutex_;
  Sightings seen_;
  Sightings seen_twice_;
  int64_t visits_ = 0;
};

}  // namespace fw
