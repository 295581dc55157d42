#include "tiling/gpu/cost.h"

#include <cmath>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu/staging.h"

namespace fw {
namespace {

using Kind = Tiling::Kind;

constexpr int kThreadsPerUnit = 2048;
constexpr int kMostRegisters = 200;  // Of 255: the estimate is rough.
constexpr int kForAddressesAndArithmetic = 22;
constexpr int kForWalkingRows = 8;

double vectors(const Profile& profile, const Tiling& tiling, const std::vector<int>& axes) {
  return static_cast<double>(std::max<int64_t>(1, vector_count(profile.loop, tiling, axes)->hint));
}

double fragmentation(const Profile& profile, const Tiling& tiling) {
  const Access* leading = profile.leading(tiling.vector_axis);
  if (tiling.kind != Kind::Column || leading == nullptr ||
      vectors(profile, tiling, {tiling.vector_axis}) <= tiling.parallel_threads)
    return 1;
  return slowdown_of_runs(tiling.parallel_threads * tiling.vector_width * leading->element_size);
}

// A thread pays for each operand of a tile, however few of its bytes it takes. With many operands
// that outlasts their traffic.
double slowdown_of_thin_shares(const Profile& profile, const Tiling& tiling) {
  constexpr int kFewOperands = 6;
  constexpr double kFullShareBytes = 16;
  const Access* leading = profile.leading(tiling.vector_axis);
  if (leading == nullptr || profile.streams(true) <= kFewOperands) return 1;
  const int bytes = leading->element_size * tiling.vector_width * tiling.unroll;
  return std::max(1.0, std::sqrt(kFullShareBytes / bytes));
}

// While a block works on its tile it loads nothing, unless it fetches ahead.
double idling(const Profile& profile, const Tiling& tiling, const Target& target) {
  if (tiling.is_chained) return 1.2;
  if (!tiling.has_row_tiles()) return 1;
  if (tiling.is_mixed)
    return (tiling.prefetches ? 1.4 : 1) * slowdown_of_thin_shares(profile, tiling);
  constexpr std::array kByBlocks = {1.4, 1.2, 1.06, 1.0};
  return kByBlocks[std::min(resident_blocks(profile, tiling, target), count(kByBlocks)) - 1];
}

}  // namespace

double slowdown_of_runs(double bytes) {
  constexpr double kLineBytes = 128;
  return std::max(1.0, std::pow(kLineBytes / std::max(bytes, 32.0), 0.45));
}

int estimate_registers(const Profile& profile, const Tiling& tiling) {
  const bool is_column = tiling.kind == Kind::Column;
  const bool is_staged = tiling.has_row_tiles();
  int loaded_bytes = 0;
  int accumulated = 0;
  for (const Op& op : profile.loop.ops) {
    const bool per_element =
        tiling.vector_axis != kNone && has_axis(op.support, tiling.vector_axis);
    if (op.is(OpKind::Load)) {
      // What a column's loop does not change is held widened.
      const bool is_hoisted = is_column && !profile.passes.is_inner(op);
      const int size = size_of(is_hoisted ? math_type(op.dtype) : op.dtype);
      const bool is_early = !is_hoisted && op.support != 0 && !is_staged;
      loaded_bytes += std::max(4, size * (per_element ? tiling.vector_width : 1)) *
                      (is_early ? tiling.unroll : 1);
    }
    if (!op.combines_axes()) continue;
    const bool has_whole_row = tiling.resident && profile.passes.is_column_reduction(op) &&
                               !profile.passes.is_full_reduction(op);
    accumulated += state_words(profile.loop, op) *
                   (is_column || has_whole_row ? tiling.vector_width : 1) *
                   (has_whole_row ? tiling.unroll : 1);
  }
  // A chained scan holds its operands until it knows what comes before them.
  if (tiling.is_chained)
    accumulated +=
        tiling.unroll * tiling.vector_width * accumulated / (is_column ? tiling.vector_width : 1);
  // Where each pass reads its tiles anew, the compiler works on about four elements at a time.
  const int elements =
      tiling.reloads ? std::max(4, tiling.vector_width) : tiling.vector_width * tiling.unroll;
  const int kept = tiling.resident ? profile.live_words(tiling.vector_axis) * elements : 0;
  const int fixed = kForAddressesAndArithmetic + accumulated;
  // From row to row it also keeps an address for each access.
  if (tiling.is_mixed)
    return fixed + kForWalkingRows + kept + loaded_bytes / 4 + 3 * count(profile.accesses) / 2;
  return fixed + std::max(loaded_bytes / 4, kept + loaded_bytes / 16);
}

int64_t declared_bytes(const Profile& profile, const Tiling& tiling) {
  if (tiling.kind != Kind::Row || tiling.reduction_threads <= kWarp) return 0;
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

bool spills(const Profile& profile, const Tiling& tiling) {
  if (declared_bytes(profile, tiling) > kMostDeclaredBytes / 2) return true;
  return estimate_registers(profile, tiling) >
         std::min(kMostRegisters, kRegistersPerSm / tiling.threads() + (tiling.is_mixed ? 0 : 8));
}

int resident_blocks(const Profile& profile, const Tiling& tiling, const Target& target) {
  const int64_t registers = ceil_quotient(estimate_registers(profile, tiling), 8) * 8;
  // Each quarter of a multiprocessor has registers of its own.
  const int64_t threads = kRegistersPerSm / 4 / (registers * kWarp) * kWarp * 4;
  const int64_t shared = staging_bytes(profile.loop, profile.passes, tiling) +
                         kDeclaredBesideTiles + Target::kSharedBytesOfTheSystem;
  const int64_t blocks = std::min(std::min<int64_t>(threads, kThreadsPerUnit) / tiling.threads(),
                                  target.shared_bytes / shared);
  return std::max(1, static_cast<int>(blocks));
}

int64_t room_for_tiles(const Target& target, int blocks_per_sm) {
  return target.shared_bytes / blocks_per_sm - kDeclaredBesideTiles -
         Target::kSharedBytesOfTheSystem;
}

int sms_for_clusters(const Target& target, int cluster) {
  if (cluster <= 2) return target.sms;
  const int groups = std::max(1, target.sms / 18);
  return groups * (16 / cluster * cluster);
}

Estimate estimate_on_gpu(const Profile& profile, const Tiling& tiling, const Target& target) {
  const Passes& passes = profile.passes;
  const double kept = vectors(profile, tiling, tiling.parallel_axes);
  const double reduced = vectors(profile, tiling, tiling.reduction_axes);
  const bool is_pointwise = passes.reduced == 0;
  double serial_parts = tiling.serial_parts();
  if (tiling.is_chained)
    serial_parts = std::ceil(reduced / (tiling.reduction_threads * tiling.unroll));
  // A block of a mixed tiling counts once for each time that it takes new rows.
  const double blocks =
      std::ceil(kept / (tiling.tile_rows() * (is_pointwise ? tiling.unroll : 1))) * serial_parts *
      tiling.cluster;
  const bool is_staged = tiling.has_row_tiles();
  const int registers = estimate_registers(profile, tiling);
  const double resident_threads =
      std::clamp(kRegistersPerSm / registers, tiling.threads(), kThreadsPerUnit);
  const double slots = tiling.is_mixed
                           ? tiling.splits * tiling.cluster
                           : target.sms * (is_staged ? resident_blocks(profile, tiling, target)
                                                     : resident_threads / tiling.threads());
  const double rows_in_flight = slots / tiling.cluster * tiling.tile_rows() *
                                (tiling.kind == Kind::Row ? 1 : tiling.vector_width);
  const auto work = profile.work(tiling, target, rows_in_flight);

  const double share = std::min(1.0, blocks / target.sms);
  const double memory = fragmentation(profile, tiling) * idling(profile, tiling, target) *
                        (work.memory_bytes + work.cache_bytes / 2) / target.bytes_per_ns /
                        std::min(1.0, 2 * share);
  const double trips = std::ceil(
      reduced / (tiling.reduction_threads * tiling.unroll * serial_parts * tiling.cluster));
  const double padding =
      tiling.is_mixed ? trips * tiling.reduction_threads * tiling.unroll * tiling.cluster / reduced
                      : 1;
  const double compute = padding * work.ops / target.ops_per_ns / std::max(share, 1e-9);
  const double steps = tiling.resident || is_pointwise || is_staged ? 1 + 0.2 * passes.count()
                                                                    : trips * passes.count();
  const double latency = std::max(1.0, blocks / slots) * steps * target.latency_ns;
  const double overhead = tiling.splits > 1 || tiling.is_mixed || tiling.is_chained
                              ? 2 * target.launch_ns + target.latency_ns
                              : target.launch_ns;
  const double longest = std::max({memory, compute, latency});
  const double total = overhead + longest + 0.15 * (memory + compute + latency - longest);
  const bool has_spills = spills(profile, tiling);
  return {has_spills ? 3 * total : total, work.memory_bytes,
          (work.ops - work.scalar_ops) / target.ops_per_ns, has_spills};
}

}  // namespace fw
