#include "tiling/matmul/cost.h"

#include <bit>
#include <cmath>

#include "support/containers.h"
#include "tiling/gpu/cost.h"
#include "tiling/matmul/streamed.h"

namespace fw {
namespace {

constexpr double kOpsOfScatteredAccess = 12;
// L1 takes a clock for each lane that has a sector to itself.
constexpr double kOpsOfOwnSector = 64;
constexpr double kOpsOfUnalignedLoad = 3;
// TMA takes so many times longer if a matrix's pitch cuts through cache lines, or through sectors.
constexpr double kSlowdownOfCutLines = 1.3;
constexpr double kSlowdownOfCutSectors = 2.2;
// wgmma reaches these shares of its peak if N is no power of two, or if a warpgroup has two tiles.
constexpr double kShareOfOddWidth = 0.96;
constexpr double kShareOfTallTile = 0.98;
constexpr double kRegistersBesideAccumulators = 40;

// Asynchronous copies and multiplies overlap with this power.
constexpr double kWellOverlapped = 4;
// With a check that may fail in the kernel, the assembler serialises every wgmma.
constexpr double kShareWithChecks = 0.7;
// A warpgroup that promotes its sums waits for each step. This share is a cautious guess.
constexpr double kShareWithPromotion = 0.7;

double operations_per_ns(const Target& target, int element_size) {
  return target.mma_ops_per_ns * 2 / element_size;
}

double slowdown_of_pitch(Expr pitch, int element_size) {
  const Expr bytes = pitch * element_size;
  return is_multiple(bytes, kSwizzledLineBytes) ? 1
         : is_multiple(bytes, kSectorBytes)     ? kSlowdownOfCutLines
                                                : kSlowdownOfCutSectors;
}

// Gives the innermost of `axes`, as many as a vector spans.
std::vector<int> axes_of_vector(const Profile& profile, const std::vector<int>& axes,
                                int vector_width) {
  std::vector<int> spanned;
  for (auto axis = axes.rbegin();
       axis != axes.rend() && profile.points(set_of(spanned)) < std::max(2, vector_width); ++axis)
    spanned.push_back(*axis);
  return spanned;
}

// Counts operations for each element of a vector that the access varies along.
double ops_of_access(const Profile& profile, const Access& access, const std::vector<int>& spanned,
                     int vector_width) {
  const Op& op = profile.loop.ops[access.value];
  const auto axis =
      std::ranges::find_if(spanned, [&](int a) { return has_axis(op.index->axes, a); });
  if (axis == spanned.end()) return kOpsOfScatteredAccess;
  if (const int64_t step = profile.stride(access, *axis); step > 1) {
    const bool is_whole = op.support == (profile.loop.all_axes() & ~profile.loop.dot_axes());
    return is_whole && step * access.element_size >= kSectorBytes ? kOpsOfOwnSector
                                                                  : kOpsOfScatteredAccess;
  }
  const int64_t elements = std::max<int64_t>(1, vector_width / (axis == spanned.begin() ? 1 : 2));
  const bool is_aligned = is_multiple(op.index - profile.loop.axis(*axis), elements) &&
                          profile.buffers[op.buffer].aligned;
  return 4.0 / vector_width + (is_aligned ? 0 : kOpsOfUnalignedLoad);
}

// Gives what the `needed` values take for each element of a vector along `axes`.
MatmulWork::Fetching work_for(const Profile& profile, const std::vector<bool>& needed,
                              const std::vector<int>& axes, int vector_width,
                              const Target& target) {
  const std::vector<int> spanned = axes_of_vector(profile, axes, vector_width);
  // This share of a vector's elements have different values.
  const auto share_of = [&](const Op& op) {
    const AxisSet varying = (op.support | op.axes) & set_of(spanned);
    if (varying == 0) return 1.0 / vector_width;
    const double repeats = profile.points(set_of(spanned) & ~varying);
    return repeats < vector_width ? 1 / repeats
                                  : std::min(1.0, profile.points(varying) / vector_width);
  };
  MatmulWork::Fetching work;
  for (ValueId value = 0; value < profile.loop.size(); ++value) {
    const Op& op = profile.loop.ops[value];
    if (needed[value] && !op.is_access()) work.ops += profile.cost_of(op, target) * share_of(op);
  }
  for (const Access& access : profile.accesses) {
    const Op& op = profile.loop.ops[access.value];
    if (!needed[access.value]) continue;
    const bool is_uniform = (op.support & set_of(spanned)) == 0;
    work.ops +=
        is_uniform ? 1.0 / vector_width : ops_of_access(profile, access, spanned, vector_width);
    if (!access.is_store && !is_uniform) work.bytes += access.element_size * share_of(op);
  }
  return work;
}

class Estimator {
 public:
  Estimator(const MatmulWork& work, const MatmulShape& shape, const MatmulSharedMemory& memory,
            const Target& target)
      : work_(work),
        shape_(shape),
        memory_(memory),
        target_(target),
        splits_(shape.splits),
        accumulators_(memory.lines[0] * memory.lines[1]),
        tiles_(work.batch * work.row_tiles(shape.tile_m) * std::ceil(work.n / shape.tile_n)),
        waves_(std::ceil(tiles_ * splits_ / target.sms)),
        steps_(std::ceil(work.steps(shape.tile_k) / splits_)) {}

  [[nodiscard]] Estimate estimate() const {
    const double share = std::min(1.0, tiles_ * splits_ / target_.sms / target_.saturating_share);
    const double run = work_.narrowest_bytes * shape_.tile_k;
    const double fragmentation = steps_ > 1 ? slowdown_of_runs(run, target_) : 1;
    const double busy = shape_.is_warp_specialized ? warp_specialized_ns() : multistage_ns();
    double ns = target_.launch_ns + target_.latency_ns +
                overlapped(busy, fragmentation * work_.memory_bytes / target_.bytes_per_ns / share);
    if (splits_ > 1) ns += merging_ns();
    if (work_.spans_tiles) ns += target_.launch_ns + target_.latency_ns;
    // Each warp leaves states for all columns of its tile, which are written and read.
    ns += 2 * work_.column_state_bytes * epilogue_warps(shape_) * results() / shape_.tile_m /
          target_.bytes_per_ns;
    return {ns, work_.memory_bytes, results() * work_.epilogue_ops / target_.ops_per_ns};
  }

 private:
  [[nodiscard]] double results() const { return work_.batch * work_.m * work_.n; }

  [[nodiscard]] double mma_ns(double share) const {
    return 2 * accumulators_ * shape_.tile_k * target_.sms / share /
           operations_per_ns(target_, work_.element_size);
  }

  // Sums a cost over the elements of one K step. Those past the edge are not fetched.
  [[nodiscard]] double for_step(double MatmulWork::Fetching::*each, bool to_the_edge) const {
    const double rows = to_the_edge ? std::min<double>(shape_.tile_m, work_.m) : shape_.tile_m;
    const double columns = to_the_edge ? std::min<double>(shape_.tile_n, work_.n) : shape_.tile_n;
    return (work_.fetching[0].*each * rows + work_.fetching[1].*each * columns) * shape_.tile_k;
  }

  [[nodiscard]] double fetching_ns() const {
    const double by_tma = waves_ > 1 ? target_.tma_bytes_per_ns : target_.tma_first_bytes_per_ns;
    if (shape_.is_warp_specialized)
      return for_step(&MatmulWork::Fetching::tma_bytes, true) / by_tma;
    return for_step(&MatmulWork::Fetching::bytes, true) /
           (work_.is_copied ? target_.cp_async_bytes_per_ns : target_.load_bytes_per_ns);
  }

  [[nodiscard]] double epilogue_ns() const {
    if (splits_ > 1) return 4 * accumulators_ / target_.load_bytes_per_ns;
    return std::min<double>(shape_.tile_m, work_.m) * shape_.tile_n * work_.epilogue_ops /
           target_.epilogue_ops_per_ns;
  }

  [[nodiscard]] double warp_specialized_ns() const {
    // Instructions of full width, and as few of them as can be, do best.
    const double share = (std::has_single_bit<unsigned>(memory_.lines[1]) ? 1 : kShareOfOddWidth) *
                         (memory_.lines[0] > 128 ? kShareOfTallTile : 1) *
                         (work_.may_raise ? kShareWithChecks : 1) *
                         (work_.promotes ? kShareWithPromotion : 1);
    const double step = std::max({overlapped(mma_ns(share), fetching_ns(), kWellOverlapped),
                                  target_.k_step_ns, target_.latency_ns / (shape_.stages - 1)});
    const double summing = steps_ * step + accumulators_ / target_.accumulators_per_ns;
    const double finishing = epilogue_ns() + target_.latency_ns / 2;
    return target_.pipeline_start_ns + waves_ * std::max(summing, finishing) +
           std::min(summing, finishing);
  }

  [[nodiscard]] int occupancy() const {
    const int threads = shape_.warps() * kWarp;
    // Operands that are copied have two sets of fragments.
    const double beside = work_.is_copied
                              ? kRegistersBesideAccumulators + fragment_lines() / shape_.warps() / 2
                              : kRegistersBesideAccumulators;
    const double registers =
        beside + (accumulators_ + for_step(&MatmulWork::Fetching::held_bytes, false) / 4) / threads;
    const int64_t shared = memory_.bytes(shape_) + Target::kReservedSharedBytes;
    return static_cast<int>(
        std::max<int64_t>(1, std::min(static_cast<int64_t>(kRegistersPerSm / registers / threads),
                                      target_.shared_bytes / shared)));
  }

  // Counts the lines that all warps together read from a stage.
  [[nodiscard]] double fragment_lines() const {
    return memory_.lines[0] * shape_.warps_n + memory_.lines[1] * shape_.warps_m;
  }

  [[nodiscard]] double multistage_ns() const {
    const double mma = mma_ns(target_.architecture.mma_sync_share);
    const double reading =
        fragment_lines() * shape_.tile_k * work_.element_size / target_.shared_bytes_per_ns;
    const double few_warps = std::max(1.0, std::sqrt(1.0 * kWarpsPerWarpgroup / shape_.warps()));
    const double rounds = std::ceil(waves_ / occupancy());
    // An SM's throughput bounds the time, and so does the latency of each round of blocks.
    if (work_.is_copied) {
      const double step = overlapped(std::max(mma, reading), fetching_ns(), kWellOverlapped) +
                          target_.exposed_share * reading;
      const double arrival = (target_.latency_ns + fetching_ns()) / (shape_.stages - 1);
      const double issuing =
          for_step(&MatmulWork::Fetching::bytes, true) / target_.load_bytes_per_ns;
      const double step_alone =
          std::hypot(std::max(std::max(step, issuing) * few_warps, arrival), 2 * target_.k_step_ns);
      const double start = target_.latency_ns + 2 * target_.k_step_ns;
      // Nothing hides the epilogue's loads either.
      const double loaded = splits_ > 1 ? 0
                                        : std::min<double>(shape_.tile_m, work_.m) * shape_.tile_n *
                                              work_.epilogue_bytes;
      const double epilogue = epilogue_ns() + loaded / target_.load_bytes_per_ns;
      return std::max(waves_ * (steps_ * step + epilogue),
                      rounds * (steps_ * step_alone + epilogue * few_warps + start));
    }
    const double shared = reading + memory_.stage_bytes() / target_.shared_bytes_per_ns;
    const double prologue =
        for_step(&MatmulWork::Fetching::ops, false) * target_.sms / target_.ops_per_ns;
    const double block =
        steps_ * (overlapped(std::max(mma, shared), fetching_ns()) + prologue) + epilogue_ns();
    const double alone =
        block * few_warps + steps_ * (target_.latency_ns + target_.k_step_ns) + target_.latency_ns;
    return overlapped((waves_ - 1) * block, rounds * alone);
  }

  [[nodiscard]] double merging_ns() const {
    return target_.launch_ns + splits_ * target_.latency_ns / 16 +
           std::max(results() * work_.dots * splits_ * 4 / target_.bytes_per_ns,
                    results() * work_.epilogue_ops / target_.ops_per_ns);
  }

  const MatmulWork& work_;
  const MatmulShape& shape_;
  const MatmulSharedMemory& memory_;
  const Target& target_;
  int splits_;
  double accumulators_;  // One block has so many.
  double tiles_;
  double waves_;  // The busiest SM gets so many work tiles.
  double steps_;
};

}  // namespace

MatmulWork::MatmulWork(const Profile& profile, const Matmul& matmul,
                       const std::array<OperandStack, 2>& sides, const Target& target,
                       int epilogue_width)
    : batch(profile.points(set_of(matmul.batch_axes))),
      m(profile.points(set_of(matmul.m_axes))),
      n(profile.points(set_of(matmul.n_axes))),
      k(profile.points(set_of(matmul.k_axes))),
      dots(count(matmul.dots)),
      element_size(size_of(profile.loop.ops[matmul.left[0]].dtype)),
      memory_bytes(profile.least_traffic()),
      narrowest_bytes(kSwizzledLineBytes),
      is_copied(are_copied(sides)),
      is_right_k_major(sides[1].is_k_major),
      spans_tiles(matmul.passes.reduced != 0),
      may_raise(std::ranges::any_of(profile.loop.ops, &Op::may_raise)),
      promotes(matmul.promotes),
      has_ragged_rows(matmul.has_ragged_rows),
      has_ragged_depth(matmul.has_ragged_depth()) {
  const Loop& loop = profile.loop;
  const double groups = profile.points(matmul.group_axes());
  if (has_ragged_depth) k /= groups;
  if (has_ragged_rows) {
    batch = busy_groups(groups, m);
    m /= batch;
    // Nothing reads the operands of groups that have no rows.
    for (const Access& access : profile.accesses) {
      if ((loop.ops[access.value].support & matmul.group_axes()) != 0)
        memory_bytes -= access.footprint * (1 - batch / groups);
    }
    memory_bytes = std::max(memory_bytes, profile.least_traffic() * batch / groups);
  }
  for (const int i : {0, 1}) {
    for (const Operand& operand : sides[i].operands) {
      const Fetching own = work_for(profile, loop.needed_by({operand.value}),
                                    sides[i].is_k_major ? matmul.k_axes : sides[i].axes,
                                    operand.vector_width, target);
      fetching[i].ops += operand.is_copied ? 4.0 / operand.vector_width : own.ops + 1;
      fetching[i].bytes += own.bytes;
      if (operand.matrix)
        fetching[i].tma_bytes += own.bytes * slowdown_of_pitch(operand.matrix->pitch, element_size);
      if (sides[i].is_k_major && own.bytes > 0)
        narrowest_bytes = std::min(narrowest_bytes, own.bytes);
      fetching[i].held_bytes += operand.is_copied ? 0 : std::max(1.0, own.bytes);
    }
  }
  const Fetching epilogue =
      work_for(profile, needed_in_epilogue(loop, matmul), matmul.n_axes, epilogue_width, target);
  epilogue_ops = epilogue.ops + dots * 4.0 / epilogue_width;
  epilogue_bytes = epilogue.bytes;
  const bool has_column_states = matmul.reduces(matmul.m_axes) && !matmul.reduces(matmul.n_axes);
  if (has_column_states) epilogue_ops += 1;
  for (const Op& op : loop.ops) {
    if (has_column_states && op.is(OpKind::Reduce) && !matmul.passes.is_subrow_reduction(op))
      column_state_bytes += 4 * state_words(loop, op);
    if (op.is(OpKind::Reduce) && op.combine == Combine::SumExp) epilogue_ops += 4;
    if (matmul.passes.is_subrow_reduction(op)) epilogue_ops += 16.0 / epilogue_width;
  }
}

double MatmulWork::row_tiles(int tile_m) const {
  return has_ragged_rows ? std::max(1.0, m / tile_m + 0.5) : std::ceil(m / tile_m);
}

double MatmulWork::steps(int tile_k) const {
  return has_ragged_depth ? k / tile_k + 0.5 : std::ceil(k / tile_k);
}

Estimate estimate_matmul(const MatmulWork& work, const MatmulShape& shape,
                         const MatmulSharedMemory& memory, const Target& target) {
  if (shape.is_streamed()) return estimate_streamed(work, shape, memory, target);
  return Estimator(work, shape, memory, target).estimate();
}

}  // namespace fw
