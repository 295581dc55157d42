// Tilings for a CPU. A kernel is a range of work items, which the runtime shares among threads.

#include <cmath>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/profile.h"

namespace fw {
namespace {

using Kind = Tiling::Kind;

constexpr int kVectorsPerItem = 512;
constexpr int kVectorsPerStrip = 64;  // A column's accumulators stay in the first-level cache.
constexpr int64_t kScratchBytesPerRow = 2 << 20;
constexpr int64_t kFewestPointsPerSplit = 1 << 15;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kBytesAhead = 2048;
constexpr int64_t kFirstLevelBytes = 32 << 10;
constexpr int kNearSteps = 256;
constexpr double kBytesFetchedInVain = 256;  // Past the end of each run.
constexpr int kMostStreamedStores = 4;       // A core has few buffers to gather lines in.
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

// Whether the elements of a store are free for other use until its pass writes them.
bool has_own_memory(ValueId id, const Profile& profile) {
  const Op& store = profile.loop.ops[id];
  const Buffer& buffer = profile.buffers[store.buffer];
  const auto touches_it = [&](const Op& op) { return op.is_access() && op.buffer == store.buffer; };
  return store.combine == Combine::Assign && buffer.reuses == kNone &&
         buffer.layout.numel() == profile.loop.points(profile.loop.all_axes()) &&
         std::ranges::count_if(profile.loop.ops, touches_it) == 1;
}

// The result's lines then arrive while the costly pass computes, and the scratch memory is spared.
void keep_in_output(const Profile& profile, Tiling& tiling) {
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

// Such a store need not read its lines first, but must fill each of them at once.
std::vector<ValueId> stores_to_stream(const Profile& profile, const Tiling& tiling,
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

// The hardware foresees only the next lines of a walk that is under way.
void plan_fetching_ahead(const Profile& profile, Tiling& tiling, const Target& target) {
  const auto ahead_of = [&](int axis, int64_t bytes_in_step) {
    tiling.ahead_axis = axis;
    tiling.ahead_steps =
        static_cast<int>(ceil_quotient(kBytesAhead, std::max<int64_t>(1, bytes_in_step)));
  };
  if (tiling.kind == Kind::Transpose) {
    tiling.ahead_axis = tiling.vector_axis;
    tiling.ahead_steps = tiling.tile_size;
  } else if (tiling.kind == Kind::Column) {
    ahead_of(tiling.reduction_axes.back(), int64_t{4} * tiling.unroll * tiling.vector_width);
  } else if (tiling.kind == Kind::Row && profile.passes.count() > 1 &&
             !tiling.parallel_axes.empty()) {
    const int64_t row_bytes = 4 * profile.loop.points(profile.passes.reduced)->hint;
    ahead_of(tiling.parallel_axes.back(), row_bytes);
    if (row_bytes > kFirstLevelBytes) tiling.near_steps = kNearSteps;
    tiling.ahead_pass = busiest_later_pass(profile);
  } else {
    ahead_of(tiling.vector_axis, 4);
  }
  for (const Access& access : profile.accesses) {
    const Op& op = profile.loop.ops[access.value];
    const int along = contains(tiling.staged, access.value) ? tiling.tile_axis : tiling.vector_axis;
    if (tiling.ahead_axis != kNone && !access.is_store && is_wide_and_direct(op, profile, along) &&
        stride_along(op.index, tiling.ahead_axis) &&
        access.footprint > static_cast<double>(target.cache_bytes))
      tiling.fetched_ahead.push_back(access.value);
  }
}

// Threads that share the pages of a row fetch much of each other's strips.
double fragmentation(const Profile& profile, const Tiling& tiling, int64_t along) {
  const Access* leading = profile.leading(tiling.vector_axis);
  if (tiling.kind != Kind::Column || leading == nullptr || tiling.unroll >= along) return 1;
  return 1 + kBytesFetchedInVain /
                 std::max<double>(kLineBytes,
                                  tiling.unroll * tiling.vector_width * leading->element_size);
}

}  // namespace

Choice cpu_choice(const Profile& profile, const Target& target) {
  const Loop& loop = profile.loop;
  const Passes& passes = profile.passes;
  Tiling tiling = profile.basic_tiling(choose_vector_axis(profile));
  tiling.vector_width = choose_vector_width(loop, tiling.vector_axis, target);
  const int64_t along =
      tiling.vector_axis == kNone
          ? 1
          : std::max<int64_t>(1, vector_count(loop, tiling, {tiling.vector_axis})->hint);
  int64_t most = tiling.kind == Kind::Column ? kVectorsPerStrip : kVectorsPerItem;
  if (tiling.kind == Kind::Column && !passes.can_split() && tiling.parallel_axes.size() == 1) {
    most =
        std::clamp<int64_t>(along / target.threads, 1, most);  // Strips are all there is to share.
  }
  tiling.unroll = static_cast<int>(ceil_quotient(along, ceil_quotient(along, most)));
  if (tiling.kind == Kind::Pointwise && !passes.has_atomics)
    profile.stage_transposed_loads(tiling, 8);
  if (tiling.kind == Kind::Transpose) {
    tiling.tile_size = 64;
    tiling.tile_vector_width = tiling.vector_width;
    tiling.unroll = tiling.tile_size / tiling.vector_width;
  }
  if (tiling.kind == Kind::Row && passes.count() > 1) {
    const int64_t kept_values = std::ranges::count_if(
        loop.ops, [&](const Op& op) { return passes.is_inner(op) && is_worth_keeping(op); });
    const int64_t length = vector_count(loop, tiling, tiling.reduction_axes)->range.high;
    tiling.resident =
        kept_values > 0 && length <= kScratchBytesPerRow / target.vector_bytes / kept_values;
  }
  if (tiling.kind == Kind::Row) tiling.chains = choose_chains(profile, along);
  if (tiling.vector_width > 1) {
    if (tiling.resident) keep_in_output(profile, tiling);
    tiling.streamed = stores_to_stream(profile, tiling, target);
    plan_fetching_ahead(profile, tiling, target);
  }

  const double strip = tiling.kind == Kind::Row ? 1 : tiling.unroll;
  const double items = std::max(
      1.0, std::ceil(static_cast<double>(vector_count(loop, tiling, tiling.parallel_axes)->hint) /
                     strip));
  if (passes.can_split() && items < 4 * target.threads) {
    const double possible =
        std::min(profile.points(loop.all_axes()) / items / kFewestPointsPerSplit,
                 profile.points(passes.reduced) / 16);
    tiling.splits = static_cast<int>(std::clamp(possible, 1.0, 4.0 * target.threads));
  }

  if (tiling.is_mixed) {
    const double wanted = std::max(4.0 * target.threads, items / kRowsPerPartialSum);
    const double possible =
        std::min(items / 16, profile.points(loop.all_axes()) / kFewestPointsPerSplit);
    tiling.splits = static_cast<int>(std::clamp(std::min(wanted, possible), 1.0, 4096.0));
  }

  const double rows_in_flight =
      target.threads * (tiling.kind == Kind::Row ? 1 : strip * tiling.vector_width);
  const auto work = profile.work(tiling, target, rows_in_flight);
  const double share =
      std::min(1.0, (tiling.is_mixed ? 1 : items) * tiling.splits / target.threads);
  const double memory = fragmentation(profile, tiling, along) *
                        (work.memory_bytes + work.cache_bytes / 4) / target.bytes_per_ns;
  const double compute =
      work.ops / target.ops_per_ns * (target.vector_bytes / 4.0 / std::max(tiling.vector_width, 4));
  const double ns =
      target.launch_ns + (std::max(memory, compute) + 0.3 * std::min(memory, compute)) / share;
  return {std::move(tiling),
          {ns, work.memory_bytes, (work.ops - work.scalar_ops) / target.ops_per_ns}};
}

}  // namespace fw
