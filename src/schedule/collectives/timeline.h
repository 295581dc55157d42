#pragma once

#include "ir/link.h"
#include "tiling/target.h"

namespace fw {

struct Period {
  double begin = 0;
  double end = 0;

  [[nodiscard]] double length() const { return end - begin; }
};

// The device runs one node after another, and the link one collective after another.
struct Clock {
  double now = 0;
  double link_free = 0;

  Period work(double ns) { return {now, now += ns}; }
  Period send(double ns) {
    const double begin = std::max(now, link_free);
    return {begin, link_free = begin + ns};
  }
  Period wait_until(double then) { return work(std::max(0.0, then - now)); }
};

// When each node of a program runs, by estimate.
struct Timeline {
  struct Transfer {
    int start;  // These two are positions of nodes.
    int wait;
    Period on_link;
    double exposed_ns = 0;  // The device idles this long while the transfer is on the link.
  };

  std::vector<Period> nodes;  // A wait's period is the time that the device idles.
  std::vector<Transfer> transfers;
  double ns = 0;
};
Timeline estimate_timeline(const Program& program, const Targets& targets,
                           const Communication& communication);

}  // namespace fw
