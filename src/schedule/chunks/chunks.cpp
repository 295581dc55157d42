#include "schedule/chunks/chunks.h"

#include <cmath>

#include "ir/lifetimes.h"
#include "schedule/memory/reuse.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/estimate.h"

namespace fw {
namespace {

struct Limits {
  int64_t largest_whole;  // These two count bytes.
  int64_t chunk;
  int64_t most_chunks;  // Each chunk has kernels of its own to compile.
  double added_time;    // It is a share of the program's time.
  double peak;          // The peak must fall to this share.
};
constexpr Limits kUsualLimits = {kLargestWholeBytes, int64_t{128} << 20, 16, 0.03, 0.75};
constexpr int64_t kMostChunksOnRequest = 64;
constexpr double kPeakOnRequest = 0.95;

constexpr int kMostGroups = 256;
constexpr int kMostSeeds = 3;
// A chunk's length is a multiple of this, if it has a few of them, so that its tiles are full.
constexpr int64_t kWidestTile = 256;
constexpr int64_t kFewestTiles = 2;

std::vector<int64_t> bytes_in_use(const Program& program) {
  return plan_memory(reuse_dying_buffers(program)).bytes;
}

double peak_of(const Unrolled& unrolled) {
  const std::vector<int64_t> bytes = bytes_in_use(unrolled.program);
  return static_cast<double>(
      *std::max_element(bytes.begin() + unrolled.first, bytes.begin() + unrolled.end));
}

class Chunker {
 public:
  Chunker(Program program, const Targets& targets, const Limits& limits, ChunkedMatmuls matmuls)
      : program_(std::move(program)), targets_(targets), limits_(limits), matmuls_(matmuls) {}

  // Equal layers reach the same peak, which so falls only once all of them work in chunks.
  Program run() && {
    Program best = program_;
    std::vector<int64_t> bytes = bytes_in_use(program_);
    double peak_to_beat = limits_.peak * static_cast<double>(std::ranges::max(bytes));
    for (const Node& node : program_.nodes)
      spare_ns_ += limits_.added_time * std::max(1.0, estimate(program_, node, targets_).ns);
    for (int round = 0; round < kMostGroups; ++round) {
      const auto peak = std::ranges::max_element(bytes);
      auto found = best_at(static_cast<int>(peak - bytes.begin()), *peak);
      if (!found) break;
      program_ = std::move(found->program);
      spare_ns_ -= found->added_ns;
      bytes = bytes_in_use(program_);
      const auto lowered = static_cast<double>(std::ranges::max(bytes));
      if (lowered > peak_to_beat) continue;
      best = program_;
      peak_to_beat = limits_.peak * lowered;
    }
    return best;
  }

 private:
  [[nodiscard]] int64_t bytes_of(BufferId id) const {
    return program_.buffers[id].bytes(traced_size);
  }

  [[nodiscard]] std::optional<Unrolled> best_at(int position, int64_t peak) const {
    const Accessors accessors(program_);
    std::vector<BufferId> seeds;
    for (BufferId id = 0; id < count(program_.buffers); ++id) {
      if (!accessors.must_be_whole[id] && bytes_of(id) > limits_.largest_whole &&
          accessors.writers[id] <= position && !accessors.readers[id].empty() &&
          accessors.readers[id].back() >= position)
        seeds.push_back(id);
    }
    std::ranges::stable_sort(seeds, std::greater(), [&](BufferId id) { return bytes_of(id); });
    seeds.resize(std::min(count(seeds), kMostSeeds));

    std::optional<Unrolled> best;
    double lowest = limits_.peak * static_cast<double>(peak);
    for (const BufferId seed : seeds) {
      for (const Dimension& dimension : Dimension::all_in(program_.buffers[seed].layout)) {
        auto tried = smallest(accessors, seed, dimension);
        if (!tried) continue;
        const double own = peak_of(*tried);
        // Time decides between peaks that are much the same.
        if (best && kPeakOnRequest * own < lowest && own > kPeakOnRequest * lowest
                ? tried->added_ns >= best->added_ns
                : own >= lowest)
          continue;
        best = std::move(tried);
        lowest = own;
      }
      if (best) break;
    }
    return best;
  }

  // Gives the chunks that need least memory, of those for which there is time. As a rule they are
  // the finest, but only two chunks can do without sums in float32.
  [[nodiscard]] std::optional<Unrolled> smallest(const Accessors& accessors, BufferId seed,
                                                 const Dimension& dimension) const try {
    const auto group = ChunkGroup::around(program_, accessors, seed, dimension);
    if (!group) return std::nullopt;
    const int64_t most =
        std::min(ceil_quotient(bytes_of(seed), limits_.chunk), limits_.most_chunks);
    std::optional<Unrolled> best = finest(*group, most, kMostRoundedSums + 1);
    auto few = finest(*group, std::min(most, kMostRoundedSums), 2);
    return few && (!best || peak_of(*few) < kPeakOnRequest * peak_of(*best)) ? few : best;
  } catch (const Overflow&) {
    return std::nullopt;
  }

  // Gives the most chunks for which there is time.
  [[nodiscard]] std::optional<Unrolled> finest(const ChunkGroup& group, int64_t most,
                                               int64_t fewest) const {
    for (int64_t chunks = most; chunks >= fewest; chunks /= 2) {
      const int64_t length = ceil_quotient(group.size(), chunks);
      const int64_t tile = std::min(kWidestTile, power_of_two_below(length / kFewestTiles));
      auto tried = unroll(program_, group, ceil_quotient(length, tile) * tile, targets_, matmuls_);
      if (!tried || tried->added_ns <= spare_ns_) return tried;
    }
    return std::nullopt;
  }

  Program program_;
  const Targets& targets_;
  Limits limits_;
  ChunkedMatmuls matmuls_;
  double spare_ns_ = 0;
};

}  // namespace

Program work_in_chunks(Program program, const Targets& targets, std::optional<int64_t> chunk_bytes,
                       ChunkedMatmuls matmuls) {
  Limits limits = kUsualLimits;
  if (chunk_bytes) {
    limits = {*chunk_bytes, std::max<int64_t>(1, *chunk_bytes), kMostChunksOnRequest, HUGE_VAL,
              kPeakOnRequest};
  }
  const std::vector<bool> escaping = program.escaping();
  const auto writes_large = [&](const Node& node) {
    return std::ranges::any_of(node.writes(), [&](BufferId id) {
      return !escaping[id] && program.buffers[id].bytes(traced_size) > limits.largest_whole;
    });
  };
  if (std::ranges::none_of(program.nodes, writes_large)) return program;
  return Chunker(std::move(program), targets, limits, matmuls).run();
}

}  // namespace fw
