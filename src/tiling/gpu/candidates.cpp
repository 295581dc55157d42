// Tilings for a GPU. Row reductions are in rows.cpp.

#include "support/containers.h"
#include "tiling/analysis/stencils.h"
#include "tiling/gpu/keyed_sum.h"
#include "tiling/gpu/planner.h"

namespace fw {
namespace {

// A kernel that takes less time than this many launches gains from PDL.
constexpr double kLongestWithPdl = 3;
constexpr int kMostTransposed = 4;

template <class Kind>
std::vector<Tiling> as_tilings(const std::vector<Kind>& tilings) {
  return {tilings.begin(), tilings.end()};
}

// Matmuls, convolutions and sums of columns run from their first row to their last. A kernel that
// runs in reverse between two of them starts on rows that are still in L2, and so does the next.
bool gains_by_descending(const Profile& profile, const Tiling& tiling, const Estimate& estimate,
                         const Target& target) {
  const auto* rows = as<RowReduction>(tiling);
  const bool has_free_blocks =
      rows != nullptr ? !rows->is_persistent() && rows->splits == 1 && rows->cluster == 1
                      : as<GpuPointwise>(tiling) != nullptr;
  return has_free_blocks && estimate.bytes > static_cast<double>(target.cache_bytes) &&
         std::ranges::none_of(profile.loop.ops, &Op::is_scatter);
}

class Planner : GpuPlanner {
 public:
  using GpuPlanner::GpuPlanner;

  [[nodiscard]] std::vector<Tiling> candidates() const {
    if (passes.has_ordered_scatter) return {scatter()};
    if (passes.has_sort) return {sorted_rows()};
    GpuMapping basic{profile.mapping_along(profile.best_vector_axis())};
    if (auto crossing = profile.transposed_loads(basic, kMostTransposed))
      return {transpose({std::move(basic), std::move(*crossing)})};
    choose_vector_width(basic);
    basic.vector_width = std::min(basic.vector_width, widest_with_room(basic));
    fit_subrows(basic);
    if (passes.reduced == 0) return {pointwise({std::move(basic)})};
    auto found = basic.is_along_rows() ? as_tilings(row_tilings(*this, basic))
                                       : as_tilings(roomy_columns({{basic}}));
    const auto reduces = [](const Op& op) { return op.is(OpKind::Reduce); };
    if (passes.has_scan && std::ranges::none_of(loop.ops, reduces))
      found.emplace_back(look_back({std::move(basic)}));
    return found;
  }

  // Varies the number of threads and of loads in flight.
  [[nodiscard]] std::vector<Tiling> neighbours(const Tiling& given) const {
    if (passes.has_sort) return {};
    if (const auto* rows = as<RowReduction>(given))
      return as_tilings(neighbouring_row_tilings(*this, *rows));
    std::vector<Tiling> found;
    if (const auto* plain = as<GpuPointwise>(given)) {
      GpuPointwise tiling = *plain;
      for (const auto& shape :
           {std::pair(128, 1), {128, 2}, {128, 4}, {256, 1}, {256, 2}, {256, 4}, {512, 1}}) {
        std::tie(tiling.parallel_threads, tiling.unroll) = shape;
        found.emplace_back(tiling);
      }
    } else if (const auto* columns = as<ColumnReduction>(given);
               columns != nullptr && !columns->resident) {
      for (const int unroll : {std::max(1, columns->unroll / 2), columns->unroll * 2}) {
        ColumnReduction tiling = *columns;
        tiling.unroll = unroll;
        found.emplace_back(tiling.splits > 1 ? split(tiling) : tiling);
      }
    }
    return found;
  }

 private:
  // Each lane holds its own channel's values, and narrower vectors leave room for more warps.
  [[nodiscard]] int widest_with_room(const Mapping& tiling) const {
    constexpr int kManyChannelLoads = 3;
    if (tiling.is_along_rows() || tiling.shift != 0) return tiling.vector_width;
    const auto has_bits = [](const Op& op) { return op.in_bits && op.is(OpKind::Store); };
    if (std::ranges::any_of(loop.ops, has_bits)) return tiling.vector_width;
    if (is_stencil(loop) && has_channels_along(loop, tiling.vector_axis))
      return stencil_width(loop);
    const auto is_held = [&](const Op& op) {
      return op.is(OpKind::Load) && !passes.is_inner(op) &&
             has_axis(op.support, tiling.vector_axis);
    };
    const auto waits = [&](const Op& op) { return op.is(OpKind::Exp) && passes.is_inner(op); };
    return std::ranges::any_of(loop.ops, waits) &&
                   std::ranges::count_if(loop.ops, is_held) >= kManyChannelLoads
               ? 4
               : tiling.vector_width;
  }

  // A load that many rows share, though it is too large to stay in the cache, is read in strips.
  [[nodiscard]] int strip_vectors(const Mapping& tiling) const {
    const auto cache = static_cast<double>(target.cache_bytes);
    double shared = 0;
    for (const Access& access : profile.accesses) {
      const bool is_reread =
          profile.points(loop.all_axes()) * access.element_size >= 1.5 * access.footprint;
      if (!access.is_store && is_reread && profile.stride(access, tiling.vector_axis) == 1)
        shared += access.footprint;
    }
    if (2 * shared < cache || tiling.parallel_axes.size() < 2) return 0;
    const int64_t length = vectors(tiling, {tiling.vector_axis});
    const auto fitting = static_cast<int64_t>(static_cast<double>(length) * cache / 8 / shared);
    if (fitting < kWarp) return 0;
    // The strips are equal, and made of whole cache lines.
    return static_cast<int>(ceil_quotient(length, ceil_quotient(length, fitting) * 8) * 8);
  }

  [[nodiscard]] GpuPointwise pointwise(GpuPointwise tiling) const {
    const int64_t total = vectors(tiling, tiling.parallel_axes);
    const int most = std::max(1, preferred_unroll(tiling) / 2);
    tiling.unroll =
        static_cast<int>(std::min<int64_t>(most, power_of_two_below(total / busy_threads())));
    tiling.parallel_threads =
        clamp_to_power_of_two(total, kWarp, total < busy_threads() ? 128 : kBlock);
    if (is_stencil(loop)) tiling.parallel_threads = std::min(tiling.parallel_threads, kBlock / 2);
    tiling.strip_vectors = strip_vectors(tiling);
    return tiling;
  }

  [[nodiscard]] GpuTranspose transpose(GpuTranspose tiling) const {
    tiling.vector_width = aligned_width_of(tiling.vector_axis);
    int words = 0;
    tiling.tile_vector_width = 8;
    for (const Access& access : profile.accesses) {
      if (!contains(tiling.staged, access.value)) continue;
      words += access.element_size == 8 ? 2 : 1;
      const bool is_contiguous = stride_along(loop.ops[access.value].index, tiling.tile_axis) == 1;
      const int widest = std::min(tiling.tile_vector_width, 16 / access.element_size);
      tiling.tile_vector_width =
          is_contiguous ? aligned_width_of(access, tiling.tile_axis, widest) : 1;
    }
    const bool is_wide = std::min(tiling.vector_width, tiling.tile_vector_width) >= 4;
    tiling.tile_size = words <= 2 && is_wide ? 64 : 32;
    const int area = tiling.tile_size * tiling.tile_size;
    tiling.parallel_threads = std::min(
        tiling.tile_size * 8, area / std::max(tiling.vector_width, tiling.tile_vector_width));
    tiling.unroll = area / tiling.vector_width / tiling.parallel_threads;
    return tiling;
  }

  [[nodiscard]] std::vector<ColumnReduction> columns(const ColumnReduction& basic) const {
    std::vector<ColumnReduction> found;
    const int64_t width = vectors(basic, basic.parallel_axes);
    const int64_t length = vectors(basic, basic.reduction_axes);
    const int words = std::max(1, profile.live_words(basic.vector_axis)) * basic.vector_width;
    for (const int across : {128, kWarp, 8, 2}) {
      if (across < 128 && (passes.has_scan || across * basic.vector_width < 8)) break;
      ColumnReduction tiling = basic;
      tiling.parallel_threads = across == 128 ? across : clamp_to_power_of_two(width, 1, across);
      // The last strip should not be nearly empty.
      while (across == kWarp && tiling.parallel_threads * tiling.vector_width > 64 &&
             8 * ceil_quotient(width, tiling.parallel_threads) * tiling.parallel_threads >
                 10 * width)
        tiling.parallel_threads /= 2;
      tiling.reduction_threads = across == 128 ? 1 : kBlock / tiling.parallel_threads;
      const int64_t each = ceil_quotient(length, tiling.reduction_threads);
      tiling.unroll = static_cast<int>(std::min<int64_t>(each, 8));
      tiling.resident = covers(tiling) && tiling.unroll * words <= 96;
      if (!tiling.resident) tiling.unroll = std::min(tiling.unroll, preferred_unroll(tiling));
      found.push_back(tiling);
      if (across == kWarp && passes.can_split() && !tiling.resident) found.push_back(split(tiling));
    }
    return found;
  }

  // A thread has an accumulator for each of its columns, so narrower vectors leave room for more.
  [[nodiscard]] std::vector<ColumnReduction> roomy_columns(ColumnReduction basic) const {
    std::vector<ColumnReduction> found = columns(basic);
    const auto is_crowded = [&](const ColumnReduction& tiling) { return spills(profile, tiling); };
    if (basic.vector_width < 4 || !std::ranges::all_of(found, is_crowded)) return found;
    basic.vector_width /= 2;
    extend(found, columns(basic));
    return found;
  }

  [[nodiscard]] LookBackScan look_back(LookBackScan tiling) const {
    if (!tiling.is_along_rows()) {
      tiling.parallel_threads = clamp_to_power_of_two(
          vectors(tiling, tiling.parallel_axes), 1, std::clamp(64 / tiling.vector_width, 8, kWarp));
    }
    tiling.reduction_threads = 2 * kBlock / tiling.parallel_threads;
    tiling.unroll = std::min(8, 2 * preferred_unroll(tiling));
    while (tiling.unroll > 1 && estimate_registers(profile, tiling) > 96) tiling.unroll /= 2;
    return tiling;
  }

  // A sort needs its whole row in one vector of each thread.
  [[nodiscard]] RowReduction sorted_rows() const {
    RowReduction tiling{{{profile.mapping_along(std::countr_zero(passes.reduced))}}};
    const auto padded = static_cast<int>(power_of_two_above(loop.points(passes.reduced)->hint));
    tiling.vector_width = std::min(padded, 8);
    tiling.reduction_threads = padded / tiling.vector_width;
    tiling.parallel_threads = tiling.reduction_threads > kWarp ? 1 : 128 / tiling.reduction_threads;
    tiling.resident = true;
    return tiling;
  }

  [[nodiscard]] OrderedScatter scatter() const {
    const auto parallel = axes_in(loop.all_axes() & ~passes.reduced);
    OrderedScatter tiling{{profile.mapping_along(parallel.empty() ? kNone : parallel.back())}};
    tiling.parallel_threads = kWarp;
    tiling.reduction_threads = 4;
    const int64_t width = vectors(tiling, tiling.parallel_axes);
    tiling.unroll = clamp_to_power_of_two(ceil_quotient(width, kWarp), 1, 8);
    const int64_t strips = ceil_quotient(width, int64_t{kWarp} * tiling.unroll);
    const int64_t owners =
        std::min(busy_threads() / 2 / kWarp / strips, vectors(tiling, tiling.reduction_axes) / 4);
    tiling.splits = static_cast<int>(power_of_two_below(owners / tiling.reduction_threads));
    return tiling;
  }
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
    const Estimate estimate = estimate_tiling(profile, tiling, target);
    as<GpuMapping>(tiling)->uses_pdl =
        target.architecture.has_pdl && estimate.ns < kLongestWithPdl * target.launch_ns;
    as<GpuMapping>(tiling)->descends = gains_by_descending(profile, tiling, estimate, target);
    choices.push_back({std::move(tiling), estimate});
  }
  extend(choices, keyed_choices(profile, target));
  return choices;
}

}  // namespace fw
