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
constexpr double kShareOfLatency = 0.7;
constexpr double kShareOfWorkBetweenLoads = 0.7;
constexpr double kShareOfPackedOps = 0.65;
constexpr double kSlowdownOfPrologue = 2;
constexpr double kRegistersBesideFragments = 16;
constexpr double kRegistersToUnpack = 14;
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

double registers_of(const MatmulWork& work, const MatmulShape& shape) {
  const double left = 2.0 * shape.lane_depth() * shape.tile_m / 8;
  const double right = work.fetching[1].bytes * shape.lane_depth() * shape.tile_n / 8;
  const double held = shape.stages * right +
                      (shape.stages * left <= kMostLeftBytesOfLane ? shape.stages * left : left);
  return kRegistersBesideFragments + (work.is_copied ? 0 : kRegistersToUnpack) + held / 4 +
         1.0 * std::max(shape.tile_m, 16) * shape.tile_n * work.dots / kWarp;
}

}  // namespace

std::vector<MatmulShape> streamed_shapes(const Loop& loop, const Matmul& matmul,
                                         const OperandStack& right, const MatmulWork& work) {
  const bool suits = work.element_size == 2 && right.is_k_major && matmul.left.size() == 1 &&
                     matmul.passes.subrow_axis == kNone && work.m <= kMostRows;
  const int depth = suits ? lane_depth(loop, matmul) : 0;
  std::vector<MatmulShape> found;
  MatmulShape shape{
      .tile_m = static_cast<int>(power_of_two_above(std::max<int64_t>(8, std::llround(work.m))))};
  for (shape.tile_n = 8; shape.tile_n * work.dots <= kMostColumns && depth > 0; shape.tile_n *= 2) {
    for (const int warps : {4, 8, 16}) {
      for (const int stages : {1, 2, 4}) {
        shape.warps_k = warps;
        shape.stages = stages;
        shape.tile_k = 4 * depth * stages * warps;
        if (registers_of(work, shape) <=
            std::min(kMostRegisters, 1.0 * kRegistersPerSm / warps / kWarp))
          found.push_back(shape);
      }
    }
  }
  return found;
}

Estimate estimate_streamed(const MatmulWork& work, const MatmulShape& shape, const Target& target) {
  const auto& [left, right] = work.fetching;
  const int threads = shape.warps() * kWarp;
  const double registers = std::ceil(registers_of(work, shape) / 8) * 8;
  const double resident = std::max(
      1.0,
      std::floor(std::min<double>(kRegistersPerSm / registers, target.architecture.most_threads) /
                 threads));
  const double blocks =
      work.batch * std::ceil(work.m / shape.tile_m) * std::ceil(work.n / shape.tile_n) / target.sms;
  const double steps = std::ceil(work.k / shape.tile_k);
  const double ns_per_op =
      std::ceil(blocks) * steps * shape.tile_k * target.sms / target.ops_per_ns;
  // A deep lane also puts the left operand's elements in another order.
  const double reordering = shape.lane_depth() > kShallowestLane ? shape.tile_m : 0;
  const double computing = ns_per_op * (kShareOfPackedOps * right.ops * shape.tile_n + reordering);
  const double fetching = std::ceil(blocks) * work.k *
                          (right.bytes * shape.tile_n + left.bytes * work.m) /
                          target.tma_bytes_per_ns;
  const double waiting =
      std::max(1.0, blocks / resident) * steps * kShareOfLatency * target.latency_ns +
      kShareOfWorkBetweenLoads * (computing + fetching) / std::min(resident, std::ceil(blocks));
  // Every block computes the left operand anew, and cannot start on it early.
  const double prologue =
      ns_per_op * kSlowdownOfPrologue * std::max(0.0, left.ops - 1) * shape.tile_m;
  const double ns = kShareOfLaunch * target.launch_ns + prologue +
                    (work.spans_tiles ? target.launch_ns + target.latency_ns : 0) +
                    overlapped(overlapped(work.memory_bytes / target.bytes_per_ns, waiting),
                               overlapped(fetching, computing));
  return {ns, work.memory_bytes,
          work.batch * work.m * work.n * work.epilogue_ops / target.ops_per_ns};
}

}  // namespace fw
