// Tilings for a CPU. A kernel is a range of work items, which the runtime shares among threads.

#include <cmath>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/profile.h"
#include "tiling/cpu/lanes.h"

namespace fw {
namespace {

constexpr int kMostTransposed = 8;
constexpr int kTileSize = 64;

constexpr int kVectorsPerItem = 512;
constexpr int kVectorsPerStrip = 64;  // A strip's accumulators stay in L1.
constexpr int64_t kScratchBytesPerRow = 2 << 20;
constexpr int64_t kFewestPointsPerSplit = 1 << 15;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kBytesAhead = 2048;
constexpr int64_t kL1Bytes = 32 << 10;
constexpr int kNearSteps = 256;
constexpr double kBytesFetchedInVain = 256;  // The hardware prefetches this far past a run.
constexpr int kMostStreamedStores = 4;       // A core has few write-combining buffers.
// A kernel that moves more would push its own results out of the last-level cache.
constexpr double kFewestBytesToStream = 24 << 20;

int choose_vector_width(const Loop& loop, int vector_axis, const Target& target) {
  if (vector_axis == kNone) return 1;
  int widest = 4;
  for (const Op& op : loop.ops) {
    if (has_axis(op.support, vector_axis)) widest = std::max(widest, size_of(op.dtype));
    // An accumulator is a vector even if its operand is the same in all lanes.
    if (op.combines_axes()) widest = std::max(widest, size_of(loop.ops[op.args[0]].dtype));
  }
  const int64_t useful = std::max<int64_t>(power_of_two_above(loop.extents[vector_axis]->hint), 4);
  return static_cast<int>(std::min<int64_t>(target.vector_bytes / widest, useful));
}

int choose_vector_axis(const Profile& profile) {
  const int axis = profile.best_vector_axis();
  const AxisSet reduced = profile.passes.reduced;
  if (!profile.passes.has_ordered_scatter || !has_axis(reduced, axis)) return axis;
  return axes_in(reduced).back();  // Any other would change the order of the updates.
}

int choose_chains(const Profile& profile, int64_t vectors) {
  int words = 0;
  for (const auto& roots : profile.passes.roots) {
    int in_pass = 0;
    for (const ValueId root : roots) {
      const Op& op = profile.loop.ops[root];
      if (op.is(OpKind::Reduce) && !profile.passes.is_column_reduction(op))
        in_pass += state_words(profile.loop, op);
    }
    words = std::max(words, in_pass);
  }
  // AVX2 has 16 registers.
  return static_cast<int>(
      power_of_two_below(std::min<int64_t>({4, 8 / std::max(1, words), vectors / 8})));
}

bool is_wide_and_direct(const Op& op, const Profile& profile, int vector_axis) {
  return op.support == profile.loop.all_axes() && op.mask == kNone && !op.in_bits &&
         !op.index->has_indirect && stride_along(op.index, vector_axis) == 1;
}

// Tells whether the elements of a store are free for other use until its pass writes them.
bool has_own_memory(ValueId id, const Profile& profile) {
  const Op& store = profile.loop.ops[id];
  const Buffer& buffer = profile.buffers[store.buffer];
  const auto touches_it = [&](const Op& op) { return op.is_access() && op.buffer == store.buffer; };
  return store.combine == Combine::Assign && buffer.reuses == kNone &&
         buffer.layout.numel() == profile.loop.points(profile.loop.all_axes()) &&
         std::ranges::count_if(profile.loop.ops, touches_it) == 1;
}

// Parks a costly value in the output, which saves scratch memory and fetches those lines early.
void keep_in_output(const Profile& profile, CpuRowReduction& tiling) {
  const Loop& loop = profile.loop;
  for (const auto& kept : values_worth_keeping(loop, profile.passes, tiling.vector_axis)) {
    for (const ValueId value : kept) {
      const DType dtype = loop.ops[value].dtype;
      for (const ValueId id : profile.passes.roots.back()) {
        const Op& op = loop.ops[id];
        if (op.is(OpKind::Store) && is_wide_and_direct(op, profile, tiling.vector_axis) &&
            profile.buffers[op.buffer].dtype == dtype &&
            (dtype == DType::F32 || dtype == DType::F64) && has_own_memory(id, profile)) {
          tiling.kept_in_output = value;
          tiling.output_store = id;
          return;
        }
      }
    }
  }
}

// A non-temporal store need not read its cache lines first, but must fill each of them at once.
std::vector<ValueId> stores_to_stream(const Profile& profile, const Mapping& tiling,
                                      const Target& target) {
  double moved = 0;
  std::vector<ValueId> stores;
  for (const Access& access : profile.accesses) {
    moved += access.footprint;
    const Op& op = profile.loop.ops[access.value];
    if (!access.is_store || op.is_scatter() ||
        !is_wide_and_direct(op, profile, tiling.vector_axis) ||
        profile.buffers[op.buffer].reuses != kNone ||
        tiling.vector_width * access.element_size < 16)
      continue;
    const Expr length = profile.loop.extents[tiling.vector_axis];
    const bool has_whole_lines = is_multiple(length * access.element_size, kLineBytes);
    if (has_whole_lines || length->hint * access.element_size >= kPageBytes)
      stores.push_back(access.value);
  }
  const double cached =
      std::max(kFewestBytesToStream, 2.0 * static_cast<double>(target.cache_bytes));
  if (moved < cached || count(stores) > kMostStreamedStores) stores.clear();
  return stores;
}

int busiest_later_pass(const Profile& profile) {
  int busiest = 1;
  double most = 0;
  for (int pass = 1; pass < profile.passes.count(); ++pass) {
    const auto needed = needed_in_pass(profile.loop, profile.passes, pass);
    double cost = 0;
    for (ValueId value = 0; value < profile.loop.size(); ++value)
      cost += needed[value] ? info(profile.loop.ops[value].kind).cost : 0;
    if (cost > 1.5 * most) std::tie(busiest, most) = std::pair(pass, cost);
  }
  return busiest;
}

// The hardware prefetcher foresees only the next lines of a walk that is under way.
void plan_prefetching(const Profile& profile, Tiling& any, const Target& target) {
  CpuMapping& tiling = *as<CpuMapping>(any);
  const auto* transpose = as<CpuTranspose>(any);
  const auto ahead_of = [&](int axis, int64_t bytes_in_step) {
    tiling.ahead_axis = axis;
    tiling.ahead_steps =
        static_cast<int>(ceil_quotient(kBytesAhead, std::max<int64_t>(1, bytes_in_step)));
  };
  if (transpose != nullptr) {
    tiling.ahead_axis = tiling.vector_axis;
    tiling.ahead_steps = transpose->tile_size;
  } else if (as<CpuColumnReduction>(any) != nullptr) {
    ahead_of(tiling.reduction_axes.back(), int64_t{4} * tiling.unroll * tiling.vector_width);
  } else if (profile.passes.count() > 1 && !tiling.parallel_axes.empty()) {
    const int64_t row_bytes = 4 * profile.loop.points(profile.passes.reduced)->hint;
    ahead_of(tiling.parallel_axes.back(), row_bytes);
    if (row_bytes > kL1Bytes) tiling.near_steps = kNearSteps;
    tiling.ahead_pass = busiest_later_pass(profile);
  } else {
    ahead_of(tiling.vector_axis, 4);
  }
  for (const Access& access : profile.accesses) {
    const Op& op = profile.loop.ops[access.value];
    const bool is_staged = transpose != nullptr && contains(transpose->staged, access.value);
    if (tiling.ahead_axis != kNone && !access.is_store &&
        is_wide_and_direct(op, profile, is_staged ? transpose->tile_axis : tiling.vector_axis) &&
        stride_along(op.index, tiling.ahead_axis) &&
        access.footprint > static_cast<double>(target.cache_bytes))
      tiling.fetched_ahead.push_back(access.value);
  }
}

int64_t vectors_along(const Loop& loop, const Mapping& tiling) {
  if (tiling.vector_axis == kNone) return 1;
  return std::max<int64_t>(1, vector_count(loop, tiling, {tiling.vector_axis})->hint);
}

// Counts the work items, before any split.
double items_of(const Loop& loop, const Mapping& tiling) {
  const auto vectors = static_cast<double>(vector_count(loop, tiling, tiling.parallel_axes)->hint);
  return std::max(1.0, std::ceil(vectors / (tiling.is_along_rows() ? 1 : tiling.unroll)));
}

int choose_splits(const Profile& profile, const Mapping& tiling, const Target& target) {
  const double items = items_of(profile.loop, tiling);
  const double most = profile.points(profile.loop.all_axes()) / kFewestPointsPerSplit;
  const double enough = 4.0 * target.threads;
  if (profile.passes.has_column_reductions) {
    const double wanted = std::max(enough, items / kRowsPerPartialSum);
    return static_cast<int>(std::clamp(std::min({wanted, items / 16, most}), 1.0, 4096.0));
  }
  if (!profile.passes.can_split() || items >= enough) return 1;
  const double possible = std::min(most / items, profile.points(profile.passes.reduced) / 16);
  return static_cast<int>(std::clamp(possible, 1.0, enough));
}

CpuRowReduction rows(const Profile& profile, CpuRowReduction tiling, const Target& target) {
  const Loop& loop = profile.loop;
  if (profile.passes.count() > 1) {
    const int64_t kept_values = std::ranges::count_if(loop.ops, [&](const Op& op) {
      return profile.passes.is_inner(op) && is_worth_keeping(op);
    });
    const int64_t length = vector_count(loop, tiling, tiling.reduction_axes)->range.high;
    tiling.resident =
        kept_values > 0 && length <= kScratchBytesPerRow / target.vector_bytes / kept_values;
  }
  tiling.chains = choose_chains(profile, vectors_along(loop, tiling));
  if (tiling.vector_width > 1 && tiling.resident) keep_in_output(profile, tiling);
  return tiling;
}

Tiling choose_kind(const Profile& profile, const Target& target) {
  const Passes& passes = profile.passes;
  CpuMapping basic{profile.mapping_along(choose_vector_axis(profile))};
  basic.vector_width = choose_vector_width(profile.loop, basic.vector_axis, target);
  if (auto crossing = profile.transposed_loads(basic, kMostTransposed)) {
    crossing->tile_size = kTileSize;
    basic.unroll = kTileSize / basic.vector_width;
    return CpuTranspose{std::move(basic), std::move(*crossing)};
  }
  const bool is_column = passes.reduced != 0 && !basic.is_along_rows();
  const int64_t along = vectors_along(profile.loop, basic);
  int64_t most = is_column ? kVectorsPerStrip : kVectorsPerItem;
  if (is_column && basic.register_tile > 0) most = 1;
  // Strips may be all that there is to share among threads.
  if (is_column && !passes.can_split() && basic.parallel_axes.size() == 1)
    most = std::clamp<int64_t>(along / target.threads, 1, most);
  basic.unroll = static_cast<int>(ceil_quotient(along, ceil_quotient(along, most)));
  if (passes.reduced == 0) return CpuPointwise{std::move(basic)};
  const CpuReduction reduction{basic, choose_splits(profile, basic, target)};
  if (is_column) return CpuColumnReduction{reduction};
  return rows(profile, {reduction}, target);
}

// Threads that share the pages of a row fetch much of each other's strips.
double fragmentation(const Profile& profile, const CpuColumnReduction* tiling) {
  const Access* leading = tiling != nullptr ? profile.leading(tiling->vector_axis) : nullptr;
  if (leading == nullptr || tiling->unroll >= vectors_along(profile.loop, *tiling)) return 1;
  const int strip_bytes = tiling->unroll * tiling->vector_width * leading->element_size;
  return 1 + kBytesFetchedInVain / std::max<double>(kLineBytes, strip_bytes);
}

}  // namespace

Estimate estimate_on_cpu(const Profile& profile, const Tiling& tiling, const Target& target) {
  const Mapping& mapping = *as<Mapping>(tiling);
  const auto* reduction = as<CpuReduction>(tiling);
  const int splits = reduction != nullptr ? reduction->splits : 1;
  Traversal walk{.mapping = mapping, .column_parts = splits};
  if (const auto* transpose = as<CpuTranspose>(tiling)) walk.staged = transpose->staged;
  if (const auto* rows = as<CpuRowReduction>(tiling)) walk.resident = rows->resident;
  const int rows_per_item = mapping.is_along_rows() ? 1 : mapping.unroll * mapping.vector_width;
  const auto work = profile.work(walk, target, 1.0 * target.threads * rows_per_item);

  const double items = profile.passes.has_column_reductions ? 1 : items_of(profile.loop, mapping);
  const double share = std::min(1.0, items * splits / target.threads);
  const double memory = fragmentation(profile, as<CpuColumnReduction>(tiling)) *
                        (work.memory_bytes + work.cache_bytes * target.cache_cost) /
                        target.bytes_per_ns;
  const double lane_ops = (walk.staged.empty() ? ops_to_move_lanes(profile, mapping) : 0) +
                          ops_to_draw_across(profile, mapping);
  const double compute = (work.ops + lane_ops) / target.ops_per_ns *
                         (target.vector_bytes / 4.0 / std::max(mapping.vector_width, 4));
  const double busy = std::max(memory, compute) + target.exposed_share * std::min(memory, compute);
  return {target.launch_ns + busy / share, work.memory_bytes,
          (work.ops - work.scalar_ops) / target.ops_per_ns};
}

Choice cpu_choice(const Profile& profile, const Target& target) {
  Tiling tiling = choose_kind(profile, target);
  if (CpuMapping& mapping = *as<CpuMapping>(tiling); mapping.vector_width > 1) {
    mapping.streamed = stores_to_stream(profile, mapping, target);
    plan_prefetching(profile, tiling, target);
  }
  const Estimate estimate = estimate_on_cpu(profile, tiling, target);
  return {std::move(tiling), estimate};
}

}  // namespace fw
