// GPU tilings whose vectors lie along a row: in registers, staged in shared memory, or walked.

#include "support/containers.h"
#include "tiling/gpu/planner.h"
#include "tiling/gpu/staging.h"

namespace fw {
namespace {

constexpr int kLargestBlock = 1024;
constexpr int kLargestRoomyBlock = 512;  // Its threads can have 128 registers each.
// A longer body needs more than the 64 registers that the largest block leaves to a thread.
constexpr int kMostOpsInLargestBlock = 60;
// Below this, a kernel's time is its latency, which a tile only adds to.
constexpr double kFewestStagedPoints = 1 << 16;
constexpr int64_t kUsualTile = 32 << 10;
constexpr int64_t kLargestPersistentTile = 128 << 10;
constexpr int kMostStagedStreams = 4;
constexpr int64_t kSmallestSlice = 8 << 10;
// A thread may spend so many registers on its column accumulators.
constexpr int kUsualStateWords = 48;
constexpr int kMostStateWords = 64;

class RowPlanner : GpuPlanner {
 public:
  explicit RowPlanner(const GpuPlanner& planner) : GpuPlanner(planner) {}

  [[nodiscard]] std::vector<RowReduction> candidates(RowReduction basic) const {
    if (passes.has_column_reductions) basic.persistent_teams = 1;
    if (profile.column_words() > 0) return rows_and_columns(basic);
    std::vector<RowReduction> found = rows(basic);
    for (RowReduction& tiling : found) {
      if (tiling.is_persistent()) tiling = with_persistent_teams(tiling);
    }
    return found;
  }

  [[nodiscard]] std::vector<RowReduction> neighbours(const RowReduction& given) const {
    std::vector<RowReduction> found;
    if (!given.staged.empty()) return found;
    if (given.is_persistent() && given.resident) {
      found.push_back(given);
      found.back().prefetches = !given.prefetches;
    } else if (!given.is_persistent() && given.splits == 1) {
      for (const int threads : {given.reduction_threads / 2, given.reduction_threads * 2}) {
        RowReduction tiling = with_row_threads(given, threads);
        if (given.resident) tiling.unroll = vectors_per_thread(tiling);
        if (!given.resident || covers(tiling)) found.push_back(tiling);
      }
    }
    return found;
  }

 private:
  [[nodiscard]] int vectors_per_thread(const RowReduction& tiling) const {
    const int64_t threads = int64_t{tiling.reduction_threads} * tiling.cluster;
    return static_cast<int>(
        std::min<int64_t>(ceil_quotient(vectors(tiling, tiling.reduction_axes), threads), 64));
  }
  [[nodiscard]] int live_words(const RowReduction& tiling) const {
    return std::max(1, profile.live_words(tiling.vector_axis)) * tiling.vector_width;
  }
  [[nodiscard]] int largest_cluster() const {
    return passes.has_scan || passes.subrow_axis != kNone ? 1 : target.largest_cluster;
  }
  // Counts the passes that do more than add the row to full reductions.
  [[nodiscard]] int64_t walks() const {
    return std::ranges::count_if(passes.roots, [&](const std::vector<ValueId>& roots) {
      return !std::ranges::all_of(
          roots, [&](ValueId root) { return passes.is_full_reduction(loop.ops[root]); });
    });
  }
  [[nodiscard]] bool folds_nothing() const {
    return passes.count() == 1 && std::ranges::none_of(loop.ops, &Op::combines_axes);
  }
  [[nodiscard]] bool may_stage() const {
    return profile.points(loop.all_axes()) >= kFewestStagedPoints;
  }
  // Many reductions take room from the tiles.
  [[nodiscard]] int64_t bytes_staged(const RowReduction& tiling) const {
    return lay_out_tiles(loop, passes, tiling).bytes +
           std::max<int64_t>(0, declared_bytes(profile, tiling) - kDeclaredBesideTiles);
  }

  // Sets the threads of a row, and fills the block with further rows.
  [[nodiscard]] RowReduction with_row_threads(RowReduction tiling, int64_t wanted) const {
    wanted = std::max<int64_t>(wanted, tiling.subrow_vectors);
    tiling.reduction_threads = wanted <= kWarp
                                   ? clamp_to_power_of_two(wanted, 1, kWarp)
                                   : static_cast<int>(std::min<int64_t>(
                                         kLargestBlock, ceil_quotient(wanted, kWarp) * kWarp));
    const int most = std::max(1, 128 / tiling.reduction_threads);
    const int64_t spread = ceil_quotient(vectors(tiling, tiling.parallel_axes), target.sms);
    tiling.parallel_threads =
        tiling.reduction_threads > kWarp
            ? 1
            : clamp_to_power_of_two(spread, kWarp / tiling.reduction_threads, most);
    return tiling;
  }

  [[nodiscard]] int rows_to_fill(const RowReduction& tiling, int block) const {
    // A scan that spans warps takes the whole block.
    if (passes.has_scan && tiling.reduction_threads > kWarp) return 1;
    return std::max(1, block / tiling.reduction_threads);
  }

  void stage(RowReduction& tiling, bool stores_too) const {
    tiling.staged = stageable_accesses(loop, passes, tiling);
    std::erase_if(tiling.staged, [&](ValueId value) {
      const Op& op = loop.ops[value];
      return op.is(OpKind::Store) && !(stores_too && passes.is_inner(op));
    });
  }

  [[nodiscard]] bool stages_rows(const RowReduction& tiling) const {
    return std::ranges::any_of(tiling.staged,
                               [&](ValueId value) { return passes.is_inner(loop.ops[value]); });
  }

  [[nodiscard]] bool loads_directly(const RowReduction& tiling) const {
    return std::ranges::any_of(profile.accesses, [&](const Access& access) {
      return !access.is_store && loop.ops[access.value].support == loop.all_axes() &&
             !contains(tiling.staged, access.value);
    });
  }

  [[nodiscard]] std::optional<RowReduction> resident_rows(RowReduction tiling) const {
    const int64_t length = vectors(tiling, tiling.reduction_axes);
    const int words = live_words(tiling);
    const int unroll = std::clamp(48 / words, 1, preferred_unroll(tiling));
    // Few rows need more threads each, and eight neighbours fill a cache line.
    const int64_t to_fill =
        std::min<int64_t>(busy_threads() / vectors(tiling, tiling.parallel_axes), 512);
    const int64_t wanted = std::max(
        {ceil_quotient(length, unroll), std::min(length, to_fill), std::min<int64_t>(length, 8)});
    for (const auto& [threads, registers] : {std::pair(512, 64), {1024, 32}, {512, 96}}) {
      tiling = with_row_threads(tiling, std::min<int64_t>(wanted, threads));
      tiling.unroll = vectors_per_thread(tiling);
      const int limit = tiling.reduction_threads <= kBlock ? 160 : registers;
      tiling.resident = covers(tiling) && tiling.unroll * words <= limit && tiling.unroll <= 16;
      if (tiling.resident) return tiling;
    }
    return std::nullopt;
  }

  // Vectors in a tile must be aligned for all that is in it.
  [[nodiscard]] RowReduction with_aligned_vectors(RowReduction tiling) const {
    tiling.shift = 0;
    tiling.peels = false;
    tiling.vector_width = aligned_width_of(tiling.vector_axis);
    for (const Access& access : profile.accesses) {
      const Op& op = loop.ops[access.value];
      if (op.support == loop.all_axes() && stride_along(op.index, tiling.vector_axis) == 1 &&
          !op.in_bits)
        tiling.vector_width = aligned_width_of(access, tiling.vector_axis, tiling.vector_width);
    }
    const int states = std::max(1, profile.column_words());
    tiling.vector_width =
        std::min<int>(tiling.vector_width, power_of_two_below(kMostStateWords / states));
    fit_subrows(tiling);
    return tiling;
  }

  // Gives the rows of a block their tiles, in the first way that fits.
  [[nodiscard]] bool fit_tiles(RowReduction& tiling) const {
    tiling.unroll = vectors_per_thread(tiling);
    tiling.parallel_threads = rows_to_fill(tiling, kBlock);
    tiling.resident = true;
    tiling.reloads = tiling.unroll * live_words(tiling) > 48;
    if (!covers(tiling) || tiling.unroll > 40) return false;
    // A store can go straight out if the threads of a row fill whole sectors with it.
    const bool must_stage_stores = tiling.reduction_threads * tiling.vector_width < kWarp;
    for (const bool is_tight : {false, true}) {
      stage(tiling,
            must_stage_stores || (tiling.vector_width == 1 && !is_tight && tiling.cluster == 1));
      if (!stages_rows(tiling)) return false;
      if (bytes_staged(tiling) <= room_for_tiles(target, 1)) return true;
    }
    tiling.prefetches = tiling.is_persistent() && tiling.cluster == largest_cluster();
    return bytes_staged(tiling) <= room_for_tiles(target, 1);
  }

  // Estimates the cycles that an SM spends on each row.
  [[nodiscard]] double cycles_per_row(const RowReduction& tiling) const {
    constexpr double kOpsForEachRound = 24;
    const double slots = tiling.reduction_threads * tiling.unroll;
    const double ops = profile.work(GpuTraversal(tiling), target, 1).ops /
                       profile.points(loop.all_axes() & ~passes.reduced);
    const double padded = ops * slots / static_cast<double>(vectors(tiling, tiling.reduction_axes));
    return (padded + kOpsForEachRound * tiling.reduction_threads) / 128 +
           0.5 * access_cycles(loop, passes, tiling) * slots / kWarp;
  }

  // More threads for a row repeat what is done once for it, but may meet fewer bank conflicts.
  [[nodiscard]] std::optional<RowReduction> short_tiled_rows(const RowReduction& fewest) const {
    std::optional<RowReduction> best;
    double least = 0;
    const int64_t most = std::clamp<int64_t>(vectors(fewest, fewest.reduction_axes),
                                             fewest.reduction_threads, kWarp);
    for (int threads = fewest.reduction_threads; threads <= most; threads *= 2) {
      RowReduction tiling = with_row_threads(fewest, threads);
      if (!fit_tiles(tiling)) continue;
      for (const bool spreads_rows : {false, true}) {
        tiling.spreads_rows = spreads_rows;
        if (spreads_rows && (threads == 1 || tiling.parallel_threads % kWarp != 0)) continue;
        if (const double cycles = cycles_per_row(tiling); !best || cycles < kClearWin * least)
          std::tie(best, least) = std::pair(tiling, cycles);
      }
    }
    return best ? std::optional(with_more_rows(*best)) : best;
  }

  // A block that has its SM to itself needs many threads, and any tile must be worth its barriers.
  [[nodiscard]] RowReduction with_more_rows(RowReduction tiling) const {
    // Rows that are not evenly spaced can share no tile.
    RowReduction doubled = tiling;
    doubled.rounds = 2;
    if (lay_out_tiles(loop, passes, doubled).tiles.size() !=
        lay_out_tiles(loop, passes, tiling).tiles.size())
      return tiling;
    for (const int block : {kLargestRoomyBlock, 384}) {
      RowReduction larger = tiling;
      larger.parallel_threads = rows_to_fill(tiling, block);
      const bool is_better = profile.column_words() > 0 && tiling.vector_width > 2 &&
                             !tiling.spreads_rows && occupancy(profile, tiling, target) <= 2;
      if (!is_better || spills(profile, larger) || bytes_staged(larger) > room_for_tiles(target, 1))
        continue;
      tiling = larger;
      break;
    }
    const int64_t spread =
        vectors(tiling, tiling.parallel_axes) / tiling.parallel_threads / target.sms / 4;
    const int blocks = occupancy(profile, tiling, target);
    // Tiles take their room from L1, which direct loads go through.
    const int64_t wanted_bytes =
        tiling.is_persistent()
            ? std::min<int64_t>(room_for_tiles(target, std::min(blocks, 4)), kLargestPersistentTile)
            : kUsualTile / (loads_directly(tiling) ? 2 : 1);
    if (tiling.reduction_threads <= kWarp || tiling.is_persistent())
      tiling.rounds = static_cast<int>(
          std::clamp<int64_t>(std::min(wanted_bytes / bytes_staged(tiling), spread), 1, 16));
    if (folds_nothing() && loads_directly(tiling)) {
      tiling.rounds_in_flight =
          std::clamp(2 * widest_vector() / tiling.unroll, 1, std::min(8, tiling.rounds));
      tiling.rounds -= tiling.rounds % tiling.rounds_in_flight;
    }
    return tiling;
  }

  // Each thread takes the same positions of every row from a tile in shared memory.
  [[nodiscard]] std::optional<RowReduction> tiled_rows(const RowReduction& basic) const {
    if (!may_stage()) return std::nullopt;
    RowReduction tiling = with_aligned_vectors(basic);
    const int states = std::max(1, profile.column_words());
    const int each = std::max(1, std::min(kUsualStateWords / states, 24) / tiling.vector_width);
    const int64_t length = vectors(tiling, tiling.reduction_axes);
    const int64_t wanted = ceil_quotient(length, each);
    if (wanted <= kWarp) return short_tiled_rows(with_row_threads(tiling, wanted));
    if (wanted <= kLargestRoomyBlock) {
      RowReduction alone = with_row_threads(tiling, wanted);
      if (fit_tiles(alone) && !spills(profile, alone)) return with_more_rows(alone);
    }
    if (profile.column_words() == 0) return std::nullopt;
    for (; tiling.vector_width >= 1 && tiling.subrow_vectors == 0; tiling.vector_width /= 2) {
      if (auto shared = shared_by_cluster(tiling)) return shared;
    }
    return std::nullopt;
  }

  // Each block of a cluster has the accumulators of some columns.
  [[nodiscard]] std::optional<RowReduction> shared_by_cluster(RowReduction tiling) const {
    for (tiling.cluster = 1; tiling.cluster <= largest_cluster(); tiling.cluster *= 2) {
      const int64_t share = ceil_quotient(vectors(tiling, tiling.reduction_axes), tiling.cluster);
      const int64_t unroll = ceil_quotient(share, kLargestRoomyBlock);
      RowReduction shared =
          with_row_threads(tiling, std::max<int64_t>(2 * kWarp, ceil_quotient(share, unroll)));
      // Pairs of blocks cost nothing, while larger clusters leave SMs unused.
      const int most =
          tiling.cluster == 1 && largest_cluster() > 1 ? kUsualStateWords : kMostStateWords;
      if (unroll * tiling.vector_width * profile.column_words() <= most && fit_tiles(shared) &&
          !spills(profile, shared))
        return shared;
    }
    return std::nullopt;
  }

  // For rows too long for registers, each pass walks a tile, which a cluster's blocks may share.
  [[nodiscard]] std::optional<RowReduction> long_rows(RowReduction tiling) const {
    if (!may_stage() || walks() < 2) return std::nullopt;
    const int64_t rows = vectors(tiling, tiling.parallel_axes);
    tiling.unroll = std::min(2, preferred_unroll(tiling));
    // Some blocks of an SM should load while others compute.
    for (int blocks_per_sm = 4; blocks_per_sm > 0; --blocks_per_sm) {
      tiling = with_row_threads(tiling, blocks_per_sm > 3 ? kBlock : kLargestRoomyBlock);
      tiling.cluster = 1;
      stage(tiling, false);
      const int64_t whole = bytes_staged(tiling);
      const int64_t room = room_for_tiles(target, blocks_per_sm);
      const int64_t to_fill =
          std::min({2 * target.sms / rows, whole / kSmallestSlice, int64_t{largest_cluster()}});
      for (int64_t cluster = std::max({int64_t{1}, ceil_quotient(whole, room), to_fill});
           cluster <= largest_cluster(); ++cluster) {
        // At such low occupancy, clusters fill a GPC only if their size divides its size.
        tiling.cluster =
            static_cast<int>(blocks_per_sm > 2 ? cluster : power_of_two_above(cluster));
        stage(tiling, false);
        if (!stages_rows(tiling)) return std::nullopt;
        if (bytes_staged(tiling) <= room) return tiling;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::vector<RowReduction> direct_or_long_rows(const RowReduction& basic) const {
    const int64_t rows = vectors(basic, basic.parallel_axes);
    const int unroll = preferred_unroll(basic);
    const int64_t length = ceil_quotient(vectors(basic, basic.reduction_axes), unroll);
    const auto looped = [&](int64_t threads) {
      RowReduction tiling = with_row_threads(basic, power_of_two_below(std::min(threads, length)));
      tiling.unroll = unroll;
      return tiling;
    };
    // A warp scans without barriers.
    if (passes.has_scan && rows * kWarp >= busy_threads() && walks() == 1) return {looped(kWarp)};
    const bool prefers_loop = walks() == 1 && length > kBlock;
    const auto resident = prefers_loop ? std::nullopt : resident_rows(basic);
    // A block that is alone on its SM cannot load while it computes.
    const bool is_alone = resident && occupancy(profile, *resident, target) < 2;
    if (resident && !(is_alone && rows > target.sms)) return {*resident};
    std::vector<RowReduction> found;
    if (const auto staged = long_rows(basic)) found.push_back(*staged);
    if (resident && found.empty()) found.push_back(*resident);
    if (!found.empty()) return found;
    // With few rows in flight, the later passes find theirs in the cache.
    const bool is_wide = walks() > 1 || rows * kBlock < busy_threads();
    found.push_back(
        looped(is_wide ? (loop.size() > kMostOpsInLargestBlock ? kLargestRoomyBlock : kLargestBlock)
                       : kBlock));
    if (passes.can_split()) found.push_back(split(looped(kBlock)));
    return found;
  }

  [[nodiscard]] std::vector<RowReduction> rows(const RowReduction& basic) const {
    const bool is_narrow = 2 * basic.vector_width < widest_vector() || basic.vector_width == 1;
    const bool is_short = vectors(basic, basic.reduction_axes) <= 16;
    const auto tiled = is_narrow || is_short ? tiled_rows(basic) : std::nullopt;
    if (tiled && is_narrow) return {*tiled};
    std::vector<RowReduction> found = direct_or_long_rows(basic);
    if (tiled) found.push_back(*tiled);
    return found;
  }

  // Chooses how many teams share each batch's `groups` of rows, if `room` teams run at one time.
  [[nodiscard]] static int64_t teams_per_batch(int64_t batches, int64_t groups, int64_t room) {
    constexpr int64_t kIterationsOfStartAndEnd = 2;
    constexpr int kMostWaves = 4;
    int64_t best = 1;
    const auto iterations = [&](int64_t teams) {
      return ceil_quotient(batches * teams, room) *
             (ceil_quotient(groups, teams) + kIterationsOfStartAndEnd);
    };
    for (int waves = 1; waves <= kMostWaves; ++waves) {
      const int64_t teams = std::clamp<int64_t>(waves * room / batches, 1, groups);
      if (iterations(teams) < iterations(best)) best = teams;
    }
    return best;
  }

  // Each block takes its share of a batch's rows in turn.
  [[nodiscard]] RowReduction with_persistent_teams(RowReduction tiling) const {
    const int64_t batches = std::max<int64_t>(1, loop.points(passes.batch)->hint);
    const int64_t groups =
        ceil_quotient(vectors(tiling, tiling.parallel_axes), batches * tiling.rows_per_block());
    const int most = std::max(1, kBusyThreadsPerSm / tiling.threads());
    tiling.blocks_per_sm = std::min(occupancy(profile, tiling, target), most);
    const int64_t iterations =
        ceil_quotient(groups, teams_per_batch(batches, groups, teams_at_once(tiling, target)));
    tiling.persistent_teams =
        static_cast<int>(std::min<int64_t>(batches * ceil_quotient(groups, iterations), INT32_MAX));
    tiling.prefetches |= tiling.resident && tiling.staged.empty() && iterations > 2;
    return tiling;
  }

  [[nodiscard]] std::vector<RowReduction> rows_and_columns(const RowReduction& basic) const {
    std::vector<RowReduction> found = direct_rows_and_columns(basic);
    // Many wide loads keep memory busy by themselves.
    const auto is_wide = [&](const RowReduction& tiling) {
      return tiling.vector_width >= 4 && tiling.shift == 0 &&
             aligned_width_of(tiling.vector_axis) >= 4 && !spills(profile, tiling);
    };
    if (profile.streams() <= kMostStagedStreams || std::ranges::none_of(found, is_wide)) {
      if (const auto tiled = tiled_rows(basic); tiled && !spills(profile, *tiled))
        return {with_persistent_teams(*tiled)};
    }
    found.push_back(with_persistent_teams(with_row_threads(basic, kBlock)));
    return found;
  }

  // A thread has an accumulator for each of its columns, so narrower vectors leave room for more.
  [[nodiscard]] std::vector<RowReduction> direct_rows_and_columns(const RowReduction& basic) const {
    std::vector<RowReduction> found;
    for (int vector_width = basic.vector_width;
         4 * vector_width >= basic.vector_width && vector_width > 0; vector_width /= 2) {
      RowReduction narrowed = basic;
      narrowed.vector_width = vector_width;
      fit_subrows(narrowed);
      const int64_t length = vectors(narrowed, narrowed.reduction_axes);
      for (const int unroll : {1, 2, 3, 4, 8}) {
        RowReduction tiling = with_row_threads(narrowed, ceil_quotient(length, unroll));
        tiling.unroll = vectors_per_thread(tiling);
        tiling.parallel_threads = rows_to_fill(tiling, kBlock);
        tiling.resident = true;
        const bool fills_lines = tiling.reduction_threads >= std::min<int64_t>(length, 8);
        if (tiling.unroll == unroll && covers(tiling) && fills_lines)
          found.push_back(with_persistent_teams(tiling));
      }
    }
    return found;
  }
};

}  // namespace

std::vector<RowReduction> row_tilings(const GpuPlanner& planner, const GpuMapping& basic) {
  return RowPlanner(planner).candidates({{basic}});
}

std::vector<RowReduction> neighbouring_row_tilings(const GpuPlanner& planner,
                                                   const RowReduction& given) {
  return RowPlanner(planner).neighbours(given);
}

}  // namespace fw
