#include "tiling/gpu/cost.h"

#include <cmath>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/stencils.h"
#include "tiling/gpu/staging.h"

namespace fw {
namespace {

constexpr double kSpillSlowdown = 3;
// With more operands, a persistent cluster's tiles are too small to hide its exchanges.
constexpr int kOperandsOfLightCluster = 6;
constexpr double kHeavyClusterSlowdown = 1.75;
// A block of a column reduction that writes many tensors leaves short pieces of each.
constexpr double kSlowdownPerColumnStore = 0.015;
// A GPC has at most 18 SMs, and a cluster can count on 16 of them.
constexpr int kSmsPerGpc = 18;
constexpr int kUsableSmsPerGpc = 16;
constexpr int kMostRegisters = 200;  // The limit is 255, but the estimate is rough.
constexpr int kForAddressesAndArithmetic = 22;
constexpr int kForWalkingRows = 8;
constexpr int kMostBytesOfTaps = 320;

double vectors(const Profile& profile, const Mapping& tiling, const std::vector<int>& axes) {
  return static_cast<double>(std::max<int64_t>(1, vector_count(profile.loop, tiling, axes)->hint));
}

double fragmentation(const Profile& profile, const GpuTraversal& walk, const Target& target) {
  const GpuMapping& tiling = walk.tiling;
  const Access* leading = profile.leading(tiling.vector_axis);
  if (!walk.is_column || leading == nullptr ||
      vectors(profile, tiling, {tiling.vector_axis}) <= tiling.parallel_threads)
    return 1;
  const int stores = profile.streams(true) - profile.streams();
  return (1 + kSlowdownPerColumnStore * stores) *
         slowdown_of_runs(tiling.parallel_threads * tiling.vector_width * leading->element_size,
                          target);
}

// A thread pays for each operand of a tile, however few of its bytes it takes. With many operands
// that outlasts their traffic.
double slowdown_of_thin_shares(const Profile& profile, const Mapping& tiling) {
  constexpr int kFewOperands = 6;
  constexpr double kFullShareBytes = 16;
  constexpr double kBytesLostPerOperand = 0.2;
  const Access* leading = profile.leading(tiling.vector_axis);
  if (leading == nullptr) return 1;
  const int operands = profile.streams(true);
  const int access_bytes = leading->element_size * tiling.vector_width;
  const double of_accesses =
      access_bytes < 8 ? 1 + kBytesLostPerOperand * operands / access_bytes : 1;
  if (operands <= kFewOperands) return of_accesses;
  return std::max(of_accesses, std::sqrt(kFullShareBytes / (access_bytes * tiling.unroll)));
}

// Gives the slowdown of a block that loads nothing while it works on its tile.
double idling(const Profile& profile, const GpuTraversal& walk, const Target& target) {
  if (walk.looks_back) return target.look_back_slowdown;
  if (!walk.has_row_tiles()) return 1;
  if (walk.is_persistent())
    return (walk.rows->prefetches ? target.prefetch_slowdown : 1) *
           (walk.cluster > 1 && profile.streams(true) > kOperandsOfLightCluster
                ? kHeavyClusterSlowdown
                : 1) *
           slowdown_of_thin_shares(profile, walk.tiling);
  const std::array by_blocks = {target.one_block_slowdown, target.two_block_slowdown,
                                target.three_block_slowdown, 1.0};
  return by_blocks[std::min(occupancy(profile, *walk.rows, target), count(by_blocks)) - 1];
}

}  // namespace

GpuTraversal::GpuTraversal(const GpuMapping* own)
    : Traversal{*own, own->reduction_threads}, tiling(*own) {}

GpuTraversal::GpuTraversal(const GpuPointwise& own) : GpuTraversal(&own) {
  in_strips = own.strip_vectors > 0;
}

GpuTraversal::GpuTraversal(const GpuTranspose& own) : GpuTraversal(&own) { staged = own.staged; }

GpuTraversal::GpuTraversal(const RowReduction& own) : GpuTraversal(&own) {
  rows = &own;
  splits = own.splits;
  cluster = own.cluster;
  column_parts = own.persistent_teams;
  resident = own.resident;
  reloads = own.reloads;
  staged = own.staged;
}

GpuTraversal::GpuTraversal(const ColumnReduction& own) : GpuTraversal(&own) {
  is_column = true;
  splits = own.splits;
  resident = own.resident;
}

GpuTraversal::GpuTraversal(const LookBackScan& own) : GpuTraversal(&own) {
  is_column = !own.is_along_rows();
  looks_back = resident = true;
}

GpuTraversal::GpuTraversal(const OrderedScatter& own) : GpuTraversal(&own) { splits = own.splits; }

double slowdown_of_runs(double bytes, const Target& target) {
  return std::max(1.0, std::pow(kGpuLineBytes / std::max(bytes, 32.0), target.short_run_exponent));
}

int estimate_registers(const Profile& profile, const GpuTraversal& walk) {
  const GpuMapping& tiling = walk.tiling;
  const bool is_column = walk.is_column;
  const bool is_staged = walk.has_row_tiles();
  int loaded_bytes = 0;
  int accumulated = 0;
  for (const Op& op : profile.loop.ops) {
    const bool per_element =
        tiling.vector_axis != kNone && has_axis(op.support, tiling.vector_axis);
    if (op.is(OpKind::Load)) {
      // A load that is hoisted out of a column's loop is held widened.
      const bool is_hoisted = is_column && !profile.passes.is_inner(op);
      const int size = size_of(is_hoisted ? math_type(op.dtype) : op.dtype);
      const bool is_early = !is_hoisted && op.support != 0 && !is_staged;
      loaded_bytes += std::max(4, size * (per_element ? tiling.vector_width : 1)) *
                      (is_early ? tiling.unroll : 1);
    }
    if (!op.combines_axes()) continue;
    const bool has_whole_row = walk.resident && profile.passes.is_column_reduction(op) &&
                               !profile.passes.is_full_reduction(op);
    accumulated += state_words(profile.loop, op) *
                   (is_column || has_whole_row ? tiling.vector_width : 1) *
                   (has_whole_row ? tiling.unroll : 1);
  }
  // The assembler moves a stencil's loads to their taps, as far as it needs the room.
  if (loaded_bytes > kMostBytesOfTaps && is_stencil(profile.loop)) loaded_bytes = kMostBytesOfTaps;
  // Decoupled look-back holds a tile's operands until their prefix is known.
  if (walk.looks_back)
    accumulated +=
        tiling.unroll * tiling.vector_width * accumulated / (is_column ? tiling.vector_width : 1);
  // Where each pass reads its tiles anew, the compiler works on about four elements at a time.
  const int elements =
      walk.reloads ? std::max(4, tiling.vector_width) : tiling.vector_width * tiling.unroll;
  const int live = walk.resident ? profile.live_words(tiling.vector_axis) * elements : 0;
  const int fixed = kForAddressesAndArithmetic + accumulated;
  // A persistent block also keeps an address for each access from row to row.
  if (walk.is_persistent())
    return fixed + kForWalkingRows + live + loaded_bytes / 4 + 3 * count(profile.accesses) / 2;
  return fixed + std::max(loaded_bytes / 4, live + loaded_bytes / 16);
}

int64_t declared_bytes(const Profile& profile, const RowReduction& tiling) {
  if (tiling.reduction_threads <= kWarp) return 0;
  constexpr int kMailboxHeader = 16;
  // Each reduction has a state for each warp and for each block of the cluster, twice over.
  const int64_t states = 2 * (tiling.threads() / kWarp + (tiling.cluster > 1 ? tiling.cluster : 0));
  int64_t bytes = tiling.cluster > 1 ? kMailboxHeader * profile.passes.count() : 0;
  for (const Op& op : profile.loop.ops) {
    if (!op.is(OpKind::Reduce) || profile.passes.is_column_reduction(op)) continue;
    const int field = std::max({4, size_of(op.dtype), size_of(profile.loop.ops[op.args[0]].dtype)});
    bytes += states * field * (op.combine > Combine::Min ? 3 : 1);
  }
  return bytes;
}

bool spills(const Profile& profile, const GpuTraversal& walk) {
  if (walk.rows != nullptr && declared_bytes(profile, *walk.rows) > kMostDeclaredBytes / 2)
    return true;
  return estimate_registers(profile, walk) >
         std::min(kMostRegisters,
                  kRegistersPerSm / walk.tiling.threads() + (walk.is_persistent() ? 0 : 8));
}

int occupancy(const Profile& profile, const RowReduction& tiling, const Target& target) {
  const int64_t registers = ceil_quotient(estimate_registers(profile, tiling), 8) * 8;
  // Each quarter of an SM has its own register file.
  const int64_t threads = kRegistersPerSm / 4 / (registers * kWarp) * kWarp * 4;
  const int64_t shared = lay_out_tiles(profile.loop, profile.passes, tiling).bytes +
                         kDeclaredBesideTiles + Target::kReservedSharedBytes;
  const int64_t blocks =
      std::min(std::min<int64_t>(threads, target.architecture.most_threads) / tiling.threads(),
               target.shared_bytes / shared);
  return std::max(1, static_cast<int>(blocks));
}

int64_t room_for_tiles(const Target& target, int blocks_per_sm) {
  return target.shared_bytes / blocks_per_sm - kDeclaredBesideTiles - Target::kReservedSharedBytes;
}

int teams_at_once(const RowReduction& tiling, const Target& target) {
  // A cluster lies within one GPC, so large ones leave some SMs unused.
  const int gpcs = std::max(1, target.sms / kSmsPerGpc);
  const int sms = tiling.cluster <= 2 ? target.sms
                                      : gpcs * (kUsableSmsPerGpc / tiling.cluster * tiling.cluster);
  return std::max(1, sms * tiling.blocks_per_sm / tiling.cluster);
}

Estimate estimate_on_gpu(const Profile& profile, const GpuTraversal& walk, const Target& target) {
  const GpuMapping& tiling = walk.tiling;
  const Passes& passes = profile.passes;
  const double parallel = vectors(profile, tiling, tiling.parallel_axes);
  const double reduced = vectors(profile, tiling, tiling.reduction_axes);
  const bool is_pointwise = passes.reduced == 0;
  const int per_trip = tiling.reduction_threads * tiling.unroll;
  const double splits = walk.looks_back ? std::ceil(reduced / per_trip) : walk.splits;
  const int rows_per_block =
      walk.rows != nullptr ? walk.rows->rows_per_block() : tiling.parallel_threads;
  const double batches = std::max(1.0, profile.points(passes.batch));
  // A persistent block counts once for each time that it takes new rows.
  const double blocks =
      std::ceil(parallel / batches / (rows_per_block * (is_pointwise ? tiling.unroll : 1))) *
      batches * splits * walk.cluster;
  // Only batches can have more teams than run at one time.
  const double waves = passes.batch == 0
                           ? 1
                           : std::ceil(1.0 * walk.column_parts / teams_at_once(*walk.rows, target));

  const double resident_threads = std::clamp(kRegistersPerSm / estimate_registers(profile, walk),
                                             tiling.threads(), target.architecture.most_threads);
  const double blocks_per_sm = walk.has_row_tiles() && !walk.is_persistent()
                                   ? occupancy(profile, *walk.rows, target)
                                   : resident_threads / tiling.threads();
  const double slots =
      walk.is_persistent() ? walk.column_parts / waves * walk.cluster : target.sms * blocks_per_sm;
  const double rows_in_flight =
      slots / walk.cluster * rows_per_block * (tiling.is_along_rows() ? 1 : tiling.vector_width);
  const auto work = profile.work(walk, target, rows_in_flight);

  const double share = std::min(1.0, (passes.batch == 0 ? blocks : slots) / target.sms);
  const double memory = fragmentation(profile, walk, target) * idling(profile, walk, target) *
                        (work.memory_bytes + work.cache_bytes * target.cache_cost) /
                        target.bytes_per_ns / std::min(1.0, share / target.saturating_share);
  const double trips = std::ceil(reduced / (per_trip * splits * walk.cluster));
  const double padding = walk.is_persistent() ? trips * per_trip * walk.cluster / reduced : 1;
  const double compute = padding * work.ops / target.ops_per_ns / std::max(share, 1e-9);
  const double steps = walk.resident || is_pointwise || walk.has_row_tiles()
                           ? 1 + target.pass_latency * passes.count()
                           : trips * passes.count();
  const double latency = std::max(1.0, blocks / slots) * steps * target.latency_ns;

  const bool has_second_launch = walk.splits > 1 || walk.is_persistent() || walk.looks_back;
  const bool has_third_launch = !passes.batched_effects.empty() && !passes.column_effects.empty();
  const double overhead =
      target.launch_ns + (waves - 1) * target.latency_ns +
      (has_second_launch + has_third_launch) * (target.launch_ns + target.latency_ns);
  const double longest = std::max({memory, compute, latency});
  const double total =
      overhead + longest + target.exposed_share * (memory + compute + latency - longest);
  const bool has_spills = spills(profile, walk);
  return {has_spills ? kSpillSlowdown * total : total, work.memory_bytes,
          (work.ops - work.scalar_ops) / target.ops_per_ns, has_spills};
}

}  // namespace fw
