#include "ir/link.h"

#include <cmath>

namespace fw {
namespace {

constexpr int kGpusOfANode = 8;
constexpr double kMostBytesToBucket = 1 << 20;

// An all-reduce is a reduce-scatter and then an all-gather.
double rounds_of(const Collective& collective) {
  return collective.kind == Collective::Kind::AllReduce ? 2 : 1;
}

double steps_of(const Collective& collective) {
  return rounds_of(collective) * std::max(1.0, std::ceil(std::log2(collective.ranks)));
}

// Counts the bytes that pass through a rank's link for each byte that it puts in.
double traffic_per_byte(const Collective& collective) {
  const double others = collective.ranks - 1;
  if (collective.kind == Collective::Kind::AllGather) return others;
  if (collective.kind == Collective::Kind::Broadcast) return std::min(1.0, others);
  return rounds_of(collective) * others / collective.ranks;
}

}  // namespace

Link Link::usual(bool is_gpu, int ranks) {
  if (!is_gpu) return {1, 100'000};
  return ranks <= kGpusOfANode ? Link{350, 3000} : Link{300, 10'000};
}

double Link::ns(const Collective& collective, double bytes) const {
  return steps_of(collective) * latency_ns + traffic_per_byte(collective) * bytes / bytes_per_ns;
}

int64_t Link::most_bytes_to_bucket(const Collective& collective) const {
  const double gathered = collective.kind == Collective::Kind::AllGather ? collective.ranks : 1;
  const double even = collective.ranks == 1
                          ? HUGE_VAL
                          : ns(collective, 0) * bytes_per_ns / traffic_per_byte(collective);
  return static_cast<int64_t>(std::min(even, kMostBytesToBucket / gathered));
}

double bytes_sent_by(const Call& start, const std::vector<Buffer>& buffers) {
  double bytes = 0;
  for (const Argument& input : start.arguments[0].items)
    bytes += traffic_of(input.view, buffers[input.view.buffer].dtype);
  return bytes;
}

double Communication::ns(const Call& start, const std::vector<Buffer>& buffers) const {
  const DeviceId device = buffers[start.arguments[0].items[0].view.buffer].device;
  const auto& collective = std::get<Collective>(start.kind);
  return link_for(collective, device).ns(collective, bytes_sent_by(start, buffers));
}

}  // namespace fw
