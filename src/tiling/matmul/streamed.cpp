#include "tiling/matmul/streamed.h"

#include <cmath>

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// With more rows, every block's own loads of them cost more than a pipeline of tiles does.
constexpr int kMostRows = 32;
constexpr int kMostColumns = 32;
constexpr int kShallowestLane = 8;
constexpr int kDeepestLane = 32;
// These are fitted to decoding on an H200. Early loads hide half of a launch.
constexpr double kShareOfLaunch = 0.5;
constexpr double kLatenciesOfStep = 1.4;
constexpr double kShareOfWorkBetweenLoads = 0.5;
constexpr double kOpsOfThread = 56;
constexpr double kOpsToReorder = 5.4;
// Unpacking works on pairs, and much of it folds away.
constexpr double kLeastOpsToUnpack = 2.3;
constexpr double kShareOfPackedOps = 0.15;
constexpr double kShareOfPrologueOps = 0.3;
constexpr double kSlowdownOfPrologue = 2;
constexpr double kRegistersBesideFragments = 14;
constexpr double kRegistersToUnpack = 4;
constexpr double kRegistersForLoadedWord = 1.1;
constexpr double kMostRegisters = 160;

// Gives the elements of K that fill a lane's widest load of an operand, or 0 if they do not divide
// K.
int lane_depth(const Loop& loop, const Matmul& matmul) {
  const Op* load = largest_load_for(loop, matmul.right[0]);
  const Expr depth = loop.points(loop.dot_axes());
  if (load == nullptr || !is_less(0, depth)) return 0;
  // A load may serve several elements, as a byte does two nibbles.
  const std::vector<Expr> first(loop.extents.size());
  std::vector<Expr> last = first;
  for (const int axis : matmul.k_axes) last[axis] = loop.extents[axis] - 1;
  const Expr span = substitute_axes(load->index, last) - substitute_axes(load->index, first) + 1;
  const int64_t bytes = std::max<int64_t>(1, span->hint * size_of(load->dtype));
  auto elements = static_cast<int>(std::clamp<int64_t>(
      power_of_two_above(kCopiedBytes * depth->hint / bytes), kShallowestLane, kDeepestLane));
  while (elements >= kShallowestLane && !is_multiple(depth, elements)) elements /= 2;
  return elements >= kShallowestLane ? elements : 0;
}

double kept_vectors(const MatmulWork& work, const MatmulShape& shape) {
  const auto rows = static_cast<double>(power_of_two_above(std::llround(work.m)));
  return std::ceil(rows * work.k / kKeptVectorWidth / (shape.warps() * kWarp));
}

double registers_of(const MatmulWork& work, const MatmulShape& shape) {
  const double left = 2.0 * shape.lane_depth() * shape.tile_m / 8;
  const double right = work.fetching[1].bytes * shape.lane_depth() * shape.tile_n / 8;
  const bool holds_left = !shape.keeps_left && shape.stages * left <= kMostLeftBytesOfLane;
  const double held = shape.stages * right + (holds_left ? shape.stages : 1) * left;
  const double keeping =
      shape.keeps_left ? kept_vectors(work, shape) * kKeptVectorWidth * work.fetching[0].bytes : 0;
  return kRegistersBesideFragments + (work.is_copied ? 0 : kRegistersToUnpack) +
         kRegistersForLoadedWord * (held + keeping) / 4 +
         0.5 * shape.tile_m * std::max(shape.tile_n * work.dots, 16) / kWarp;
}

}  // namespace

std::vector<MatmulShape> streamed_shapes(const Loop& loop, const Matmul& matmul,
                                         const MatmulWork& work) {
  const bool suits = work.element_size == 2 && work.is_right_k_major && matmul.left.size() == 1 &&
                     matmul.passes.subrow_axis == kNone && work.m <= kMostRows;
  const int depth = suits || matmul.must_keep_left() ? lane_depth(loop, matmul) : 0;
  if (depth == 0) return {};
  // Without a reduction, computing the operand first is slower than a launch of its own.
  const bool may_keep = can_keep_left(loop, matmul) &&
                        (matmul.must_keep_left() || loop.ops[matmul.left[0]].is(OpKind::Load));
  std::vector<MatmulShape> found;
  const auto add_if_it_fits = [&](const MatmulShape& shape) {
    const bool can_keep =
        may_keep && shape.warps() >= work.m && kept_vectors(work, shape) <= kMostKeptVectors;
    if (shape.keeps_left ? !can_keep : matmul.must_keep_left()) return;
    // This one is left even if it spills, so that every matmul with a prologue has a tiling.
    const bool is_last_resort = shape.keeps_left && shape.tile_n == 8 && shape.stages == 1 &&
                                shape.warps() == kMostStreamingWarps;
    if (is_last_resort ||
        registers_of(work, shape) <=
            std::min(kMostRegisters, 1.0 * kRegistersPerSm / shape.warps() / kWarp))
      found.push_back(shape);
  };
  MatmulShape shape{
      .tile_m = static_cast<int>(power_of_two_above(std::max<int64_t>(8, std::llround(work.m))))};
  for (shape.tile_n = 8; shape.tile_n * work.dots <= kMostColumns; shape.tile_n *= 2) {
    for (shape.warps_k = 4; shape.warps_k <= kMostStreamingWarps; shape.warps_k *= 2) {
      for (const int stages : {1, 2, 3, 4, 6, 8}) {
        shape.stages = stages;
        shape.tile_k = 4 * depth * stages * shape.warps_k;
        if (stages % 3 == 0 && std::fmod(work.k, shape.tile_k) != 0) continue;
        if (stages > 4 && shape.tile_m > 8) break;
        for (const bool keeps_left : {false, true}) {
          shape.keeps_left = keeps_left;
          add_if_it_fits(shape);
        }
        if (shape.tile_k >= work.k) break;
      }
    }
  }
  return found;
}

// The assembler might take a few registers more than estimated, and so halve the occupancy.
int streaming_blocks_per_sm(const MatmulWork& work, const MatmulShape& shape) {
  constexpr int kRegisters = 128;
  const double registers = registers_of(work, shape);
  const bool is_near = registers > 0.75 * kRegisters && registers <= kRegisters;
  return is_near ? static_cast<int>(kRegistersPerSm / kRegisters / kWarp / shape.warps()) : 0;
}

Estimate estimate_streamed(const MatmulWork& work, const MatmulShape& shape,
                           const MatmulSharedMemory& memory, const Target& target) {
  const auto& [left, right] = work.fetching;
  const int threads = shape.warps() * kWarp;
  const double registers = std::ceil(registers_of(work, shape) / 8) * 8;
  const double resident = std::max(
      1.0,
      std::floor(std::min(
          {kRegistersPerSm / registers / threads, 1.0 * target.architecture.most_threads / threads,
           1.0 * target.shared_bytes /
               static_cast<double>(memory.bytes(shape) + Target::kReservedSharedBytes)})));
  const double blocks =
      work.batch * std::ceil(work.m / shape.tile_m) * std::ceil(work.n / shape.tile_n) / target.sms;
  const double steps = std::ceil(work.k / shape.tile_k);
  // These times are those of the busiest SM.
  const double ns_per_op = target.sms / target.ops_per_ns;
  const double depth = std::ceil(blocks) * steps * shape.tile_k;
  const double unpacking = right.bytes < work.dots * work.element_size || right.ops > work.dots
                               ? work.dots * kLeastOpsToUnpack + kShareOfPackedOps * right.ops
                               : right.ops;
  // A deep lane also puts the left operand's elements in another order.
  const bool reorders = shape.lane_depth() > kShallowestLane && !shape.keeps_left;
  const double computing =
      ns_per_op *
      (depth * (unpacking * shape.tile_n + (reorders ? kOpsToReorder * shape.tile_m : 0)) +
       std::ceil(blocks) *
           (kOpsOfThread * threads +
            (shape.keeps_left ? kShareOfPrologueOps * work.m * work.k * left.ops : 0)));
  // A lane loads an operand that does not run along K one element at a time.
  const double fetching = std::ceil(blocks) * work.k *
                          (right.bytes * shape.tile_n + left.bytes * work.m) /
                          target.tma_bytes_per_ns * (work.is_right_k_major ? 1 : kShallowestLane);
  const double waiting =
      std::max(1.0, blocks / resident) * steps * kLatenciesOfStep * target.latency_ns +
      kShareOfWorkBetweenLoads * (computing + fetching) / std::min(resident, std::ceil(blocks));
  // No block can start early on a left operand that it computes.
  const double left_ns = ns_per_op * std::max(0.0, left.ops - 1);
  const double prologue =
      shape.keeps_left
          ? work.m * work.k * (left_ns + (left.bytes - work.element_size) / target.tma_bytes_per_ns)
          : kSlowdownOfPrologue * depth * left_ns * shape.tile_m;
  const double ns = kShareOfLaunch * target.launch_ns + prologue +
                    (work.spans_tiles ? target.launch_ns + target.latency_ns : 0) +
                    overlapped(overlapped(work.memory_bytes / target.bytes_per_ns, waiting),
                               overlapped(fetching, computing));
  return {ns, work.memory_bytes,
          work.batch * work.m * work.n * work.epilogue_ops / target.ops_per_ns};
}

}  // namespace fw
