// Chooses the tiles of a matmul.

#include "tiling/matmul/planner.h"

#include <bit>
#include <cmath>
#include <memory>
#include <numeric>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/rewrites.h"
#include "tiling/gpu/cost.h"
#include "tiling/matmul/cost.h"
#include "tiling/matmul/streamed.h"

namespace fw {
namespace {

constexpr auto kTileRows = std::to_array({256, 128, 64, 32, 16});
constexpr auto kTileColumns = std::to_array({256, 192, 128, 96, 64, 48, 32, 16});
constexpr int kWgmmaM = 64;
constexpr int kFragment = 16;
constexpr int kMostAccumulatorsPerThread = 128;
constexpr int kMostStages = 12;

constexpr int kFewestStepsPerSplit = 4;
// A matmul that takes less than so many launches gains from programmatic dependent launch.
constexpr double kLongestWithPdl = 5;
// A thread loads at most so much before it computes.
constexpr int kMostHeldBytes = 192;

struct Candidate {
  MatmulShape shape;
  Estimate estimate;
};

// The epilogue's vectors must not span two axes of N, and a warp must cover a sub-row.
int epilogue_width(const Profile& profile, const Matmul& matmul) {
  if (matmul.n_axes.empty()) return 1;
  const Loop& loop = profile.loop;
  const int axis = matmul.n_axes.back();
  const Expr extent = loop.extents[axis];
  int vector_width = 8;
  for (const Access& access : profile.accesses) {
    const Op& op = loop.ops[access.value];
    if (!contains(matmul.passes.roots[0], access.value) || !has_axis(op.axes, axis) || op.in_bits)
      continue;
    const bool is_wide = stride_along(op.index, axis) == 1 && profile.buffers[op.buffer].aligned;
    vector_width =
        std::min(vector_width, is_wide ? std::max(4, kCopiedBytes / access.element_size) : 1);
    while (!is_multiple(op.index - loop.axis(axis), vector_width)) vector_width /= 2;
  }
  while (matmul.n_axes.size() > 1 && !is_multiple(extent, vector_width)) vector_width /= 2;
  while (matmul.passes.subrow_axis != kNone && vector_width * kWarp < extent->hint)
    vector_width *= 2;
  return vector_width;
}

class MatmulPlanner {
 public:
  MatmulPlanner(const Loop& loop, Matmul matmul, bool is_transposed,
                const std::vector<Buffer>& buffers, const Target& target)
      : loop_(loop),
        matmul_(std::move(matmul)),
        is_transposed_(is_transposed),
        target_(target),
        profile_(loop, matmul_.passes, buffers),
        sides_(operand_stacks_of(loop, matmul_, buffers)),
        vector_width_(epilogue_width(profile_, matmul_)),
        work_(profile_, matmul_, sides_, target, vector_width_) {}

  [[nodiscard]] double epilogue_ops() const { return work_.epilogue_ops; }

  [[nodiscard]] bool can_specialize_warps() const {
    return target_.architecture.has_wgmma && sides_[0].has_matrices() && sides_[1].has_matrices();
  }

  [[nodiscard]] std::vector<Candidate> candidates() const {
    std::vector<Candidate> found;
    for (const bool is_warp_specialized : {true, false}) {
      if (matmul_.must_keep_left() || (takes_fp8() && !is_warp_specialized)) break;
      for (const int rows : kTileRows) {
        for (const int columns : kTileColumns) {
          MatmulShape shape{is_warp_specialized, is_transposed_, rows, columns};
          if (is_useful(shape) &&
              (is_warp_specialized ? can_specialize_warps() && fit_warpgroups(shape)
                                   : fit_warps(shape)))
            add_with_splits(shape, found);
        }
      }
    }
    if (matmul_.groups || takes_fp8()) return found;
    for (MatmulShape shape : streamed_shapes(loop_, matmul_, work_)) {
      shape.is_transposed = is_transposed_;
      const auto memory = MatmulSharedMemory::of(loop_, matmul_, sides_, shape);
      if (memory.bytes(shape) <= target_.shared_bytes_per_block)
        found.push_back({shape, estimate_streamed(work_, shape, memory, target_)});
    }
    return found;
  }

  [[nodiscard]] Plan plan_for(const Candidate& candidate) const {
    const MatmulShape& shape = candidate.shape;
    MatmulTiling tiling{
        {}, shape, matmul_, sides_, MatmulSharedMemory::of(loop_, matmul_, sides_, shape)};
    tiling.blocks_per_sm = shape.is_streamed()         ? streaming_blocks_per_sm(work_, shape)
                           : shape.is_warp_specialized ? 1
                                                       : 0;
    tiling.uses_pdl =
        target_.architecture.has_pdl &&
        (shape.is_streamed() || candidate.estimate.ns < kLongestWithPdl * target_.launch_ns);
    tiling.parallel_axes = axes_in(loop_.all_axes() & ~loop_.dot_axes() & ~matmul_.passes.reduced);
    shape_epilogue(tiling);
    return {loop_, matmul_.passes, std::move(tiling), candidate.estimate};
  }

 private:
  // Only wgmma is given FP8 operands. The other tilings get them widened.
  [[nodiscard]] bool takes_fp8() const { return work_.element_size == 1; }

  [[nodiscard]] int subrow_vectors() const {
    const int axis = matmul_.passes.subrow_axis;
    if (axis == kNone) return 0;
    return static_cast<int>(
        power_of_two_above(ceil_quotient(loop_.extents[axis]->hint, vector_width_)));
  }

  [[nodiscard]] int tile_lines(const MatmulShape& shape, int side) const {
    return (side == 0 ? shape.tile_m : shape.tile_n) * count(sides_[side].operands);
  }

  // A useful tile holds whole sub-rows, and one of half its size would not cover the matrix.
  [[nodiscard]] bool is_useful(const MatmulShape& shape) const {
    const int subrow = std::max(1, subrow_vectors() * vector_width_);
    const int smallest = shape.is_warp_specialized ? kWgmmaM : kFragment;
    // With other widths a thread has three vectors of a row, and states for all their columns.
    if (!std::has_single_bit<unsigned>(shape.tile_n) &&
        3 * vector_width_ * work_.column_state_bytes > 0.5 * kMostHeldBytes)
      return false;
    return shape.tile_n % subrow == 0 &&
           shape.tile_m <= std::max<double>(smallest, 2 * work_.m - 1) &&
           shape.tile_n <= std::max<double>({4.0 * kFragment, 2 * work_.n - 1, 1.0 * subrow});
  }

  bool fit_warpgroups(MatmulShape& shape) const {
    const int rows = tile_lines(shape, 0);
    const int columns = tile_lines(shape, 1);
    shape.most_blocks = target_.sms;
    shape.tile_k = kSwizzledLineBytes / work_.element_size;
    shape.warps_m = kWarpsPerWarpgroup * (rows > kWgmmaM ? 2 : 1);
    // wgmma can transpose only halves, in squares of one line.
    const auto can_read = [&](int side, int lines) {
      return sides_[side].is_k_major || (work_.element_size == 2 && lines % shape.tile_k == 0);
    };
    // More accumulators take the registers of other warps, which a kernel with checks cannot hand
    // over.
    const int most_accumulators = kMostAccumulatorsPerThread /
                                  (rows > kWgmmaM && !work_.may_raise ? 1 : 2) /
                                  (matmul_.promotes ? 2 : 1);
    return rows % (shape.warps_m * kFragment) == 0 && contains(kTileColumns, columns) &&
           can_read(0, shape.tile_m) && can_read(1, shape.tile_n) &&
           rows * columns <= most_accumulators * shape.warps() * kWarp;
  }

  // Takes the arrangement of warps that reads least from shared memory.
  bool fit_warps(MatmulShape& shape) const {
    const int rows = tile_lines(shape, 0);
    const int columns = tile_lines(shape, 1);
    const double held =
        work_.fetching[0].held_bytes * shape.tile_m + work_.fetching[1].held_bytes * shape.tile_n;
    const int most_accumulators = kMostAccumulatorsPerThread / (held > 0 ? 2 : 1);
    const int wanted = rows * columns > 4 * kWarp * most_accumulators ? 8 : 4;
    std::pair<int, int> best(0, 0);
    for (int down = 1; rows % (down * kFragment) == 0; down *= 2) {
      for (int across = 1; down * across <= wanted; ++across) {
        const std::pair merit(down * across, -rows * across - columns * down);
        if (columns % (across * kFragment) != 0 || merit <= best) continue;
        best = merit;
        std::tie(shape.warps_m, shape.warps_n) = std::pair(down, across);
      }
    }
    // Deep steps spread the cost of a barrier, and keep more loads in flight.
    const int threads = shape.warps() * kWarp;
    const int shallowest = 2 * kCopiedBytes / work_.element_size;
    const double most_stage_bytes = (held > 0 || threads > 4 * kWarp ? 48 : 32) << 10;
    // Beyond whole lines of the cache, more blocks at one time do better than more registers.
    const auto most_held = [&] {
      return kMostHeldBytes * threads / (shape.tile_k > 4 * shallowest ? 3 : 1);
    };
    shape.tile_k = 16 * shallowest;
    while (shape.tile_k > shallowest &&
           (shape.tile_k >= 2 * work_.k || shape.tile_k * held > most_held() ||
            shape.tile_k * (rows + columns) * work_.element_size > most_stage_bytes))
      shape.tile_k /= 2;
    return rows * columns <= most_accumulators * threads;
  }

  // Returns false if it does not fit.
  bool choose_stages(MatmulShape& shape, const MatmulSharedMemory& memory, double steps) const {
    const int64_t room = target_.shared_bytes - Target::kReservedSharedBytes;
    const int fewest = shape.is_warp_specialized ? 3 : 2;
    const int most = shape.is_warp_specialized ? kMostStages : work_.is_copied ? 4 : 2;
    shape.stages = static_cast<int>(std::clamp<double>(steps + 1, fewest, most));
    // Eight warps with double-buffered fragments take all of an SM's registers anyway.
    const bool is_alone = shape.is_warp_specialized || (work_.is_copied && shape.warps() > 4);
    while (shape.stages > fewest && memory.bytes(shape) > room / (is_alone ? 1 : 2)) --shape.stages;
    return memory.bytes(shape) <= room;
  }

  void add_with_splits(MatmulShape shape, std::vector<Candidate>& found) const {
    const double column_tiles = std::ceil(work_.n / shape.tile_n);
    const double tiles = work_.batch * work_.row_tiles(shape.tile_m) * column_tiles;
    const double steps = work_.steps(shape.tile_k);
    // The tiles that are summed at one time should share much of both operands.
    shape.raster_group = column_tiles <= 8 ? 1 : column_tiles <= 16 ? 8 : 16;
    const double slots = target_.sms * (shape.is_warp_specialized ? 1 : 2);
    const int most = static_cast<int>(std::min(slots / tiles, steps / kFewestStepsPerSplit));
    // Other widths leave the launch that merges split-K with too few threads.
    const bool can_split =
        !work_.spans_tiles && !matmul_.groups && std::has_single_bit<unsigned>(shape.tile_n);
    for (const int splits : {1, most / 2, most}) {
      if (splits != 1 && (splits < 2 || !can_split)) continue;
      shape.splits = splits;
      shape.rounds_tile = splits == 1 && can_round(shape);
      const auto memory = MatmulSharedMemory::of(loop_, matmul_, sides_, shape);
      const double work_tiles =
          shape.is_warp_specialized ? std::ceil(tiles * splits / target_.sms) : 1;
      if (choose_stages(shape, memory, work_tiles * std::ceil(steps / splits)))
        found.push_back({shape, estimate_matmul(work_, shape, memory, target_)});
      if (most < 2) break;
    }
  }

  // Ops before the rounding delay the next tile. Only large tiles need the room that they save.
  [[nodiscard]] bool can_round(const MatmulShape& shape) const {
    if (matmul_.rounded.empty()) return false;
    const auto is_next = [&](ValueId value) {
      return loop_.ops[loop_.ops[value].args[0]].is(OpKind::Dot);
    };
    const bool has_pairs = matmul_.n_axes.size() == 1 || vector_width_ > 1;
    return std::ranges::all_of(matmul_.rounded, is_next) ||
           (shape.is_warp_specialized && has_pairs &&
            tile_lines(shape, 0) * tile_lines(shape, 1) > 128 * 128);
  }

  void shape_epilogue(MatmulTiling& tiling) const {
    const MatmulShape& shape = tiling;
    if (shape.is_streamed()) {
      tiling.parallel_threads = shape.tile_n;
      return;
    }
    tiling.vector_width = vector_width_;
    tiling.subrow_vectors = subrow_vectors();
    // Few threads in a row merge their states sooner.
    const bool merges_rows = matmul_.reduces(matmul_.n_axes) && !matmul_.reduces(matmul_.m_axes);
    const int widest =
        merges_rows ? std::clamp(64 / vector_width_, tiling.subrow_vectors, kWarp) : kWarp;
    tiling.parallel_threads = std::gcd(widest, shape.tile_n / vector_width_);
    if (tiling.splits > 1) return;
    // Rows that are clamped to their group have addresses of their own.
    const double loaded = work_.epilogue_bytes * (work_.has_ragged_rows ? 2 : 1);
    const double bytes = loaded + work_.dots * (shape.rounds_tile ? 2 : 4);
    const auto elements =
        static_cast<int>(std::min({32.0, 8.0 * vector_width_, kMostHeldBytes / bytes}));
    // Seven or eleven warps share the rows evenly only if each has several trips.
    const int trips = epilogue_warps(shape) * (shape.is_warp_specialized ? 4 : 1);
    const int rows_of_trip = shape.tile_m * tiling.parallel_threads / kWarp / trips;
    tiling.unroll = static_cast<int>(power_of_two_below(
        std::min(elements * tiling.parallel_threads / shape.tile_n, rows_of_trip)));
  }

  const Loop& loop_;
  Matmul matmul_;
  bool is_transposed_;
  const Target& target_;
  Profile profile_;
  std::array<OperandStack, 2> sides_;
  int vector_width_;
  MatmulWork work_;
};

bool is_matmul(const Loop& loop) {
  if (const auto widened = with_widened_operands(loop)) return is_matmul(*widened);
  return find_matmul(loop, false) || find_matmul(loop, true);
}

// A maximum and the sum that follows it take one pass only in their online form.
Loop in_final_form(const Loop& loop) {
  Loop form = without_assumptions(loop);
  if (auto online = with_online_softmax(form)) form = std::move(*online);
  while (auto unrolled = without_repeated_dots(form)) {
    if (!is_matmul(*unrolled)) break;
    form = std::move(*unrolled);
  }
  return form;
}

// The epilogue's vectors lie along N, which decides what is left and what right.
std::unique_ptr<MatmulPlanner> planner_for(const Loop& form, const std::vector<Buffer>& buffers,
                                           const Target& target) {
  std::unique_ptr<MatmulPlanner> planner;
  for (const bool is_transposed : {false, true}) {
    auto matmul = find_matmul(form, is_transposed);
    if (!matmul) continue;
    auto other =
        std::make_unique<MatmulPlanner>(form, std::move(*matmul), is_transposed, buffers, target);
    if (!planner || other->epilogue_ops() < planner->epilogue_ops()) planner = std::move(other);
  }
  return planner;
}

}  // namespace

bool has_matmul_tiling(const Loop& loop) { return is_matmul(in_final_form(loop)); }

std::vector<Plan> matmul_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                               const Target& target, int most) {
  if (!target.can_generate_matmuls()) return {};
  std::vector<Loop> forms = {in_final_form(loop)};
  if (auto widened = with_widened_operands(forms[0])) forms.push_back(std::move(*widened));
  std::vector<Plan> plans;
  for (const Loop& form : forms) {
    const auto planner = planner_for(form, buffers, target);
    if (!planner) continue;
    auto candidates = planner->candidates();
    std::ranges::stable_sort(candidates, {}, [](const Candidate& c) { return c.estimate.ns; });
    for (const Candidate& candidate :
         std::span(candidates).first(std::min(most, count(candidates))))
      plans.push_back(planner->plan_for(candidate));
  }
  std::ranges::stable_sort(plans, {}, [](const Plan& plan) { return plan.estimate.ns; });
  plans.resize(std::min(most, count(plans)));
  return plans;
}

bool can_be_warp_specialized(const Loop& loop, const std::vector<Buffer>& buffers,
                             const Target& target) {
  const Loop form = in_final_form(loop);
  const auto planner = planner_for(form, buffers, target);
  return planner && planner->can_specialize_warps();
}

}  // namespace fw
