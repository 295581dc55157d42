#pragma once

#include <optional>

#include "ir/program.h"

// What communication costs.
namespace fw {

// The interconnect between the ranks of a group.
struct Link {
  double bytes_per_ns;  // What one rank can send.
  double latency_ns;    // One step of a collective takes this long.

  // Assumes NVLink within an H100 node, InfiniBand between such nodes, and Ethernet between CPUs.
  static Link usual(bool is_gpu, int ranks);

  // Estimates a collective's time. `bytes` is what each rank puts in.
  [[nodiscard]] double ns(const Collective& collective, double bytes) const;
  // Gives the size up to which a collective takes less time to send than to set up.
  [[nodiscard]] int64_t most_bytes_to_bucket(const Collective& collective) const;
};

struct Communication {
  bool overlaps = true;
  // Buckets change the calls that a rank makes, so the user has to vouch for the other ranks.
  bool buckets = false;
  std::optional<Link> link = {};
  // Overlap may raise peak memory by this much.
  std::optional<int64_t> room_bytes = {};

  [[nodiscard]] Link link_for(const Collective& collective, DeviceId device) const {
    return link.value_or(Link::usual(device != kCpu, collective.ranks));
  }
  // Estimates a collective's time at the traced sizes.
  [[nodiscard]] double ns(const Call& start, const std::vector<Buffer>& buffers) const;
};

// Counts the bytes that one rank puts in, at the traced sizes.
double bytes_sent_by(const Call& start, const std::vector<Buffer>& buffers);

}  // namespace fw
