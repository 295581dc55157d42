// Tilings for a GPU.

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"

namespace fw {
namespace {

using Kind = Tiling::Kind;

constexpr int kBlock = 256;
constexpr int kLargestBlock = 1024;
constexpr int kBusyThreadsPerUnit = 1024;  // Enough to cover the latency of memory.

constexpr int64_t kShortestShiftedRow = 128;

int clamp_to_power_of_two(int64_t value, int low, int high) {
  return static_cast<int>(std::clamp<int64_t>(power_of_two_above(value), low, high));
}

class Planner {
 public:
  Planner(const Profile& profile, const Target& target)
      : profile_(profile), loop_(profile.loop), passes_(profile.passes), target_(target) {}

  [[nodiscard]] std::vector<Tiling> candidates() const {
    if (passes_.has_ordered_scatter) return {scatter()};
    Tiling tiling = profile_.basic_tiling(profile_.best_lane_axis());
    if (tiling.kind == Kind::Pointwise && !passes_.has_atomics) {
      profile_.stage_transposed_loads(tiling, 4);
    }
    choose_lanes(tiling);
    fit_pieces(tiling);
    switch (tiling.kind) {
      case Kind::Transpose: return {transpose(tiling)};
      case Kind::Row: return tiling.is_mixed ? rows_and_columns(tiling) : rows(tiling);
      case Kind::Column: return columns(tiling);
      default: return {pointwise(tiling)};
    }
  }

  // Other numbers of threads and of loads in flight.
  [[nodiscard]] std::vector<Tiling> neighbours(const Tiling& given) const {
    std::vector<Tiling> found;
    if (given.is_mixed) {
      found.push_back(given);
      found.back().prefetches = !given.prefetches;
    } else if (given.kind == Kind::Pointwise) {
      for (const auto& [threads, unroll] :
           {std::pair(128, 1), {128, 2}, {128, 4}, {256, 1}, {256, 2}, {256, 4}, {512, 1}}) {
        found.push_back(given);
        found.back().kept_threads = threads;
        found.back().unroll = unroll;
      }
    } else if (given.kind == Kind::Row && given.splits == 1) {
      for (const int threads : {given.serial_threads / 2, given.serial_threads * 2}) {
        Tiling tiling = with_row_threads(given, threads);
        if (given.resident) tiling.unroll = vectors_per_thread(tiling);
        if (!given.resident || covers(tiling)) found.push_back(tiling);
      }
    } else if (given.kind == Kind::Column && !given.resident) {
      for (const int unroll : {std::max(1, given.unroll / 2), given.unroll * 2}) {
        found.push_back(given);
        found.back().unroll = unroll;
        if (given.splits > 1) found.back() = split(found.back());
      }
    }
    return found;
  }

 private:
  [[nodiscard]] int64_t busy_threads() const {
    return int64_t{target_.units} * kBusyThreadsPerUnit;
  }

  [[nodiscard]] int64_t vectors(const Tiling& tiling, const std::vector<int>& axes) const {
    return std::max<int64_t>(1, vector_count(loop_, tiling, axes)->hint);
  }

  [[nodiscard]] int vectors_per_thread(const Tiling& tiling) const {
    return static_cast<int>(std::min<int64_t>(
        ceil_quotient(vectors(tiling, tiling.serial), tiling.serial_threads), 64));
  }

  // Whether one trip of all of a row's threads cover it at every size.
  [[nodiscard]] bool covers(const Tiling& tiling) const {
    return vector_count(loop_, tiling, tiling.serial)->range.high <=
           int64_t{tiling.serial_threads} * tiling.unroll;
  }

  // A thread should have about four wide loads in flight.
  [[nodiscard]] int preferred_unroll(const Tiling& tiling) const {
    const int wanted = tiling.lanes == 1 ? 8 : 4;
    const int most = loop_.size() > 200 ? 1 : wanted;
    return std::clamp(wanted / std::max(1, profile_.streams()),
                      std::min(most, profile_.streams() > 4 ? 1 : 2), most);
  }

  [[nodiscard]] int widest_vector() const {
    const auto stores_bits = [](const Op& op) { return op.in_bits && op.is(OpKind::Store); };
    if (std::ranges::any_of(loop_.ops, stores_bits)) return 8;
    std::array<double, 9> bytes_by_size{};
    for (const Access& access : profile_.accesses)
      bytes_by_size[access.element_size] += access.bytes;
    const double narrow = bytes_by_size[1] + bytes_by_size[2];
    if (narrow >= bytes_by_size[4] && 3 * narrow >= bytes_by_size[8]) return 8;
    return 3 * (narrow + bytes_by_size[4]) >= bytes_by_size[8] ? 4 : 2;
  }

  // The most lanes that keep whole vectors of `access` aligned.
  [[nodiscard]] int aligned_lanes(const Access& access, int axis, int lanes) const {
    const Op& op = loop_.ops[access.value];
    if (!profile_.buffers[op.buffer].aligned) return 1;
    const Expr row_start = op.index - loop_.axis(axis);
    while (!is_multiple(row_start, lanes) || !is_multiple(loop_.extents[axis], lanes)) lanes /= 2;
    return lanes;
  }

  void choose_lanes(Tiling& tiling) const {
    if (tiling.lane_axis == kNone || passes_.has_atomics) return;
    const Access* leading = profile_.leading(tiling.lane_axis);
    if (leading == nullptr) return;
    const int widest = widest_vector();
    tiling.lanes = aligned_lanes(*leading, tiling.lane_axis, widest);
    const Op& op = loop_.ops[leading->value];
    const bool may_shift = (tiling.kind == Kind::Pointwise || tiling.kind == Kind::Row) &&
                           !passes_.has_scan && !tiling.is_mixed && passes_.piece_axis == kNone &&
                           !op.index->has_indirect && profile_.buffers[op.buffer].aligned &&
                           loop_.extents[tiling.lane_axis]->hint >= kShortestShiftedRow;
    if (2 * tiling.lanes >= widest && tiling.lanes > 1) return;
    if (!may_shift) return;
    tiling.lanes = widest;
    tiling.shift = mod(op.index - loop_.axis(tiling.lane_axis), widest);
  }

  // A piece lies on neighbouring threads of one warp, as many as a power of two.
  void fit_pieces(Tiling& tiling) const {
    if (passes_.piece_axis == kNone) return;
    const int64_t padded = power_of_two_above(loop_.extents[passes_.piece_axis]->hint);
    tiling.lanes = std::max(tiling.lanes, static_cast<int>(padded / kWarp));
    tiling.piece_vectors = static_cast<int>(ceil_quotient(padded, tiling.lanes));
  }

  [[nodiscard]] Tiling pointwise(Tiling tiling) const {
    const int64_t total = vectors(tiling, tiling.kept);
    const int most = std::max(1, preferred_unroll(tiling) / 2);
    tiling.unroll =
        static_cast<int>(std::min<int64_t>(most, power_of_two_below(total / busy_threads())));
    tiling.kept_threads =
        clamp_to_power_of_two(total, kWarp, total < busy_threads() ? 128 : kBlock);
    return tiling;
  }

  [[nodiscard]] Tiling transpose(Tiling tiling) const {
    int words = 0;
    tiling.tile_lanes = 8;
    for (const Access& access : profile_.accesses) {
      if (!contains(tiling.staged, access.value)) continue;
      words += access.element_size == 8 ? 2 : 1;
      const bool is_contiguous = stride_along(loop_.ops[access.value].index, tiling.tile_axis) == 1;
      const int widest = std::min(tiling.tile_lanes, 16 / access.element_size);
      tiling.tile_lanes = is_contiguous ? aligned_lanes(access, tiling.tile_axis, widest) : 1;
    }
    const bool is_wide = std::min(tiling.lanes, tiling.tile_lanes) >= 4;
    tiling.tile_size = words <= 2 && is_wide ? 64 : 32;
    const int area = tiling.tile_size * tiling.tile_size;
    tiling.kept_threads = std::min(kBlock, area / std::max(tiling.lanes, tiling.tile_lanes));
    tiling.unroll = area / tiling.lanes / tiling.kept_threads;
    return tiling;
  }

  // As many parts as run at one time, so that there is no second, half-empty wave of blocks.
  [[nodiscard]] Tiling split(Tiling tiling) const {
    const int64_t blocks = ceil_quotient(vectors(tiling, tiling.kept), tiling.kept_threads);
    const int registers = estimate_registers(profile_, tiling) + 4;
    tiling.blocks_per_unit = std::clamp(kRegistersPerUnit / (registers * tiling.threads()), 1, 4);
    const int64_t wanted = int64_t{target_.units} * tiling.blocks_per_unit / blocks;
    const int64_t possible =
        vectors(tiling, tiling.serial) / (int64_t{tiling.serial_threads} * tiling.unroll);
    tiling.splits = static_cast<int>(std::max<int64_t>(1, std::min(wanted, possible)));
    return tiling;
  }

  // Sets the threads of a row, and fills the block with further rows.
  [[nodiscard]] Tiling with_row_threads(Tiling tiling, int64_t wanted) const {
    wanted = std::max<int64_t>(wanted, tiling.piece_vectors);
    tiling.serial_threads = wanted <= kWarp
                                ? clamp_to_power_of_two(wanted, 1, kWarp)
                                : static_cast<int>(std::min<int64_t>(
                                      kLargestBlock, ceil_quotient(wanted, kWarp) * kWarp));
    const int most = std::max(1, 128 / tiling.serial_threads);
    const int64_t spread = ceil_quotient(vectors(tiling, tiling.kept), target_.units);
    tiling.kept_threads = tiling.serial_threads > kWarp
                              ? 1
                              : clamp_to_power_of_two(spread, kWarp / tiling.serial_threads, most);
    return tiling;
  }

  [[nodiscard]] std::optional<Tiling> resident_rows(Tiling tiling) const {
    const int64_t length = vectors(tiling, tiling.serial);
    const int words = std::max(1, profile_.live_words(tiling.lane_axis)) * tiling.lanes;
    const int unroll = std::clamp(48 / words, 1, preferred_unroll(tiling));
    // Few rows need more threads each, and eight neighbours fill a cache line.
    const int64_t to_fill = std::min<int64_t>(busy_threads() / vectors(tiling, tiling.kept), 512);
    const int64_t wanted = std::max(
        {ceil_quotient(length, unroll), std::min(length, to_fill), std::min<int64_t>(length, 8)});
    for (const auto& [threads, registers] : {std::pair(512, 64), {1024, 32}, {512, 96}}) {
      tiling = with_row_threads(tiling, std::min<int64_t>(wanted, threads));
      tiling.unroll = vectors_per_thread(tiling);
      const int limit = tiling.serial_threads <= kBlock ? 160 : registers;
      tiling.resident = covers(tiling) && tiling.unroll * words <= limit && tiling.unroll <= 16;
      if (tiling.resident) return tiling;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<Tiling> rows(const Tiling& basic) const {
    std::vector<Tiling> found;
    const int64_t rows = vectors(basic, basic.kept);
    const int unroll = preferred_unroll(basic);
    const int64_t length = ceil_quotient(vectors(basic, basic.serial), unroll);
    const auto looped = [&](int64_t threads) {
      Tiling tiling = with_row_threads(basic, power_of_two_below(std::min(threads, length)));
      tiling.unroll = unroll;
      return tiling;
    };
    // A warp scans without barriers.
    if (passes_.has_scan && rows * kWarp >= busy_threads() && passes_.count() == 1)
      return {looped(kWarp)};
    const bool prefers_loop = passes_.count() == 1 && length > kBlock;
    if (const auto resident = resident_rows(basic); resident && !prefers_loop) return {*resident};
    // With few rows in flight, the later passes find theirs in the cache.
    const bool is_wide = passes_.count() > 1 || rows * kBlock < busy_threads();
    found.push_back(looped(is_wide ? (loop_.size() > 60 ? 512 : kLargestBlock) : kBlock));
    if (passes_.can_split()) found.push_back(split(looped(kBlock)));
    return found;
  }

  // All blocks run at one time, and each takes its share of the rows in turn.
  [[nodiscard]] Tiling with_parts_of_rows(Tiling tiling) const {
    const int64_t groups = ceil_quotient(vectors(tiling, tiling.kept), tiling.kept_threads);
    const int most = std::max(1, kBusyThreadsPerUnit / tiling.threads());
    tiling.blocks_per_unit = std::min(resident_blocks(profile_, tiling), most);
    const int64_t turns = ceil_quotient(groups, int64_t{target_.units} * tiling.blocks_per_unit);
    tiling.splits = static_cast<int>(ceil_quotient(groups, turns));
    tiling.prefetches = tiling.resident && turns > 2;
    return tiling;
  }

  // A thread has a state for each of its columns, so narrower vectors leave room for more sums.
  [[nodiscard]] std::vector<Tiling> rows_and_columns(const Tiling& basic) const {
    std::vector<Tiling> found;
    for (int lanes = basic.lanes; 4 * lanes >= basic.lanes && lanes > 0; lanes /= 2) {
      Tiling narrowed = basic;
      narrowed.lanes = lanes;
      fit_pieces(narrowed);
      const int64_t length = vectors(narrowed, narrowed.serial);
      for (const int unroll : {1, 2, 3, 4, 8}) {
        Tiling tiling = with_row_threads(narrowed, ceil_quotient(length, unroll));
        tiling.unroll = vectors_per_thread(tiling);
        // A scan that spans warps takes the whole block.
        const bool shares_block = !passes_.has_scan || tiling.serial_threads <= kWarp;
        tiling.kept_threads = shares_block ? std::max(1, kBlock / tiling.serial_threads) : 1;
        tiling.resident = true;
        const bool fills_lines = tiling.serial_threads >= std::min<int64_t>(length, 8);
        if (tiling.unroll == unroll && covers(tiling) && fills_lines)
          found.push_back(with_parts_of_rows(tiling));
      }
    }
    Tiling looped = with_row_threads(basic, kBlock);
    found.push_back(with_parts_of_rows(looped));
    return found;
  }

  [[nodiscard]] std::vector<Tiling> columns(const Tiling& basic) const {
    std::vector<Tiling> found;
    const int64_t width = vectors(basic, basic.kept);
    const int64_t length = vectors(basic, basic.serial);
    const int words = std::max(1, profile_.live_words(basic.lane_axis)) * basic.lanes;
    for (const int across : {128, kWarp, 8, 2}) {
      if (across < 128 && (passes_.has_scan || across * basic.lanes < 8)) break;
      Tiling tiling = basic;
      tiling.kept_threads = across == 128 ? across : clamp_to_power_of_two(width, 1, across);
      tiling.serial_threads = across == 128 ? 1 : kBlock / tiling.kept_threads;
      const int64_t each = ceil_quotient(length, tiling.serial_threads);
      tiling.unroll = static_cast<int>(std::min<int64_t>(each, 8));
      tiling.resident = covers(tiling) && tiling.unroll * words <= 96;
      if (!tiling.resident) tiling.unroll = std::min(tiling.unroll, preferred_unroll(tiling));
      found.push_back(tiling);
      if (across == kWarp && passes_.can_split() && !tiling.resident)
        found.push_back(split(tiling));
    }
    return found;
  }

  [[nodiscard]] Tiling scatter() const {
    const auto kept = axes_in(loop_.all_axes() & ~passes_.serial);
    Tiling tiling = profile_.basic_tiling(kept.empty() ? kNone : kept.back());
    tiling.kind = Kind::Scatter;
    tiling.kept_threads = kWarp;
    tiling.serial_threads = 4;
    const int64_t width = vectors(tiling, tiling.kept);
    tiling.unroll = clamp_to_power_of_two(ceil_quotient(width, kWarp), 1, 8);
    const int64_t strips = ceil_quotient(width, int64_t{kWarp} * tiling.unroll);
    const int64_t owners =
        std::min(busy_threads() / 2 / kWarp / strips, vectors(tiling, tiling.serial) / 4);
    tiling.splits = static_cast<int>(power_of_two_below(owners / tiling.serial_threads));
    return tiling;
  }

  const Profile& profile_;
  const Loop& loop_;
  const Passes& passes_;
  const Target& target_;
};

}  // namespace

std::vector<Choice> gpu_choices(const Profile& profile, const Target& target, bool is_wide) {
  const Planner planner(profile, target);
  std::vector<Tiling> tilings = planner.candidates();
  for (int i = count(tilings) - 1; is_wide && i >= 0; --i)
    extend(tilings, planner.neighbours(tilings[i]));
  std::vector<Choice> choices;
  choices.reserve(tilings.size());
  for (Tiling& tiling : tilings) {
    const Estimate estimate = estimate_on_gpu(profile, tiling, target);
    choices.push_back({std::move(tiling), estimate});
  }
  return choices;
}

}  // namespace fw
