// Estimates of tile programs.

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/profile.h"
#include "tiling/attention/planner.h"

namespace fw {
namespace {

// These count an SM's clocks.
constexpr double kStepLatency = 420;
constexpr double kItemLatency = 900;
constexpr double kCopyLatency = 1300;
constexpr double kInstructionsOfStep = 150;
constexpr double kInstructionsOfItem = 300;
constexpr double kInstructionsOfResult = 5;
constexpr double kSharedBytesPerClock = 128;
constexpr double kCacheBytesPerClock = 45;
constexpr double kSpecialsPerClock = 16;
constexpr double kExposedShare = 0.22;
// Blocks drift apart, and so fill the gaps in each other's arithmetic.
constexpr std::array kShareByBlocks = {1.0, 0.9, 0.87, 0.85};
// Float32 takes three products in TF32, each at half the rate, and splits their operands.
constexpr double kSlowdownOfFloat32 = 13;
constexpr double kSpillSlowdown = 2.5;
// Nothing is known of a mask when it is compiled. A causal one leaves this share.
constexpr double kShareLeftByMask = 0.5;
// A CPU's register tiles use two pipes, and so do so many multiply-adds in the time of one op.
constexpr double kCpuMultiplyAddsPerOp = 1.6;

double hint(Expr size) { return static_cast<double>(size->hint); }

// The work on one score.
struct ScoreWork {
  double instructions = 0;
  double specials = 0;  // These go to the special function unit.
};

ScoreWork work_on_score(const Loop& loop, const TileProgram& program, bool in_whole_tile) {
  const std::vector<bool> needed = program.needed_in_step(loop, in_whole_tile);
  ScoreWork work{count(program.row_reductions) + count(program.tile_sums) + 0.0};
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (!needed[value] || !has_axis(op.support | op.axes, kColumnAxis)) continue;
    const bool is_staged = std::ranges::count(program.operands, value, &TileOperand::load) > 0 ||
                           contains(program.column_values, value);
    if (is_staged) {
      work.instructions += 1;
    } else if (op.is(OpKind::Exp) || op.is(OpKind::Tanh)) {
      work.specials += op.is(OpKind::Exp) ? 1 : 2;
      work.instructions += op.is(OpKind::Exp) ? 1 : 5;
    } else {
      work.instructions += op.is_access() ? 5 : info(op.kind).cost;
    }
  }
  return work;
}

// How tiles of some shape cover a program.
struct Cover {
  Cover(const Loop& loop, const TileProgram& program, int rows, int columns) {
    const auto tiles = [&](int axis, int side) {
      return std::ceil(hint(loop.extents[axis]) / side);
    };
    const double across = tiles(kColumnAxis, columns);
    items = hint(loop.points(set_of(program.batch_axes))) * tiles(kRowAxis, rows) *
            (program.streams_columns ? 1 : across);
    steps = hint(loop.points(set_of(program.outer_axes))) * (program.streams_columns ? across : 1);
    double masked = is_multiple(loop.extents[kColumnAxis], columns) ? 0 : 1 / across;
    if (program.is_live != kNone) {
      const double on_edge =
          std::min(1.0, std::max(rows, columns) / hint(loop.extents[kColumnAxis]));
      const double live = kShareLeftByMask + (1 - kShareLeftByMask) * on_edge;
      steps *= live;
      masked = on_edge / live;
    }
    const ScoreWork whole = work_on_score(loop, program, true);
    const ScoreWork other = work_on_score(loop, program, false);
    work = {std::lerp(whole.instructions, other.instructions + 2, masked), whole.specials};
  }

  double items;
  double steps;  // An item has so many, on average.
  ScoreWork work;
};

double least_traffic(const Loop& loop, const std::vector<Buffer>& buffers) {
  const Passes none;
  return Profile(loop, none, buffers).least_traffic();
}

int accumulators_of(const Loop& loop, const AttentionTiling& tiling) {
  int columns = count(tiling.program.tile_sums) * tiling.tile_columns;
  for (const ValueId dot : tiling.program.dots)
    columns += padded_width(loop.points(loop.ops[dot].support & kHeadAxes));
  return columns / 2;
}

int estimate_registers(const Loop& loop, const AttentionTiling& tiling) {
  constexpr int kForAddressesAndArithmetic = 32;
  const TileProgram& program = tiling.program;
  int words = 0;  // For each four columns.
  for (const ValueId dot : program.dots)
    words += tiling.overlaps ? size_of(loop.ops[loop.ops[dot].args[0]].dtype) / 2 : 0;
  words += 2 * count(program.scores);

  return kForAddressesAndArithmetic + accumulators_of(loop, tiling) +
         words * tiling.tile_columns / 4;
}

// Gives the clocks of the tensor cores, or of shared memory if that is slower, for a warpgroup.
double product_clocks(const Loop& loop, const AttentionTiling& tiling, const Target& target) {
  const Architecture& gpu = target.architecture;
  double clocks = 0;
  for (const Op& op : loop.ops) {
    if (!op.is_product()) continue;
    const bool is_score = op.is(OpKind::Score);
    const Expr head = loop.points((is_score ? op.axes : op.support) & kHeadAxes);
    const double width = padded_width(head);
    const int size = size_of(loop.ops[op.args[0]].dtype);
    const double rate = gpu.mma_per_clock * (tiling.uses_wgmma ? 1 : gpu.mma_sync_share) /
                        (size == 4 ? kSlowdownOfFloat32 : 1);
    // With mma.sync each warp reads all columns for itself.
    const double lines =
        tiling.tile_columns * (tiling.uses_wgmma ? 1 : 4) + (is_score ? kRowsOfGroup : 0);
    clocks += std::max(2.0 * kRowsOfGroup * tiling.tile_columns * width / rate,
                       lines * width * size / kSharedBytesPerClock);
  }
  return clocks;
}

}  // namespace

Estimate estimate_attention(const Loop& loop, const std::vector<Buffer>& buffers,
                            const AttentionTiling& tiling, const Target& target) {
  const TileProgram& program = tiling.program;
  const Cover cover(loop, program, tiling.tile_rows(), tiling.tile_columns);
  const double scores = kRowsOfGroup * tiling.tile_columns;
  const double products = product_clocks(loop, tiling, target);
  const double rescaling = program.peak == kNone ? 0 : accumulators_of(loop, tiling);
  const double blocks =
      std::clamp(std::ceil(cover.items / target.sms), 1.0, 1.0 * tiling.blocks_per_sm);
  const double mapping =
      std::max(scores * cover.work.instructions / target.architecture.fp32_per_clock + rescaling,
               scores * cover.work.specials / kSpecialsPerClock) *
          kShareByBlocks[static_cast<int>(blocks) - 1] +
      kInstructionsOfStep;

  const double busy = std::max(products, mapping) + kExposedShare * std::min(products, mapping);
  const double chain = kStepLatency + products + mapping -
                       (tiling.overlaps ? (1 - 1 / cover.steps) * std::min(products, mapping) : 0);
  const double in_flight = tiling.step_stages - (tiling.overlaps ? 2 : 1);
  const double step =
      std::max({blocks * tiling.warpgroups * busy, chain,
                blocks * tiling.step_bytes / kCacheBytesPerClock, kCopyLatency / in_flight}) +
      kExposedShare * chain / tiling.warpgroups;
  const double finishing =
      kInstructionsOfItem + kInstructionsOfResult * accumulators_of(loop, tiling);
  // With one stage for items and no other block, nothing hides the copy of the next one's rows.
  const double waiting = tiling.item_stages > 1
                             ? kItemLatency / 1.2
                             : kItemLatency + (blocks == 1 ? kCopyLatency / 2 : 0);
  const double item = cover.steps * step + blocks * tiling.warpgroups * finishing + waiting;
  // Blocks take masked items as they come free, and the last ones are short.
  const double waves = cover.items / (target.sms * blocks);
  const double computing =
      item * (program.is_live == kNone ? std::ceil(waves) : std::max(waves, 1 / kShareLeftByMask)) /
      target.architecture.ghz;
  const double bytes = least_traffic(loop, buffers);
  const double moving = bytes / target.bytes_per_ns;
  const bool spills = estimate_registers(loop, tiling) > tiling.registers();
  const double ns = target.launch_ns + target.latency_ns + std::max(computing, moving) +
                    target.exposed_share * std::min(computing, moving);
  return {ns * (spills ? kSpillSlowdown : 1), bytes, 0, spills};
}

Estimate estimate_attention(const Loop& loop, const std::vector<Buffer>& buffers,
                            const CpuAttention& tiling, const Target& target) {
  const Cover cover(loop, tiling.program, tiling.tile_rows(), tiling.tile_columns);
  double ops = cover.work.instructions + cover.work.specials * info(OpKind::Exp).cost;
  for (const Op& op : loop.ops) {
    if (op.is_product())
      ops += hint(loop.points((op.axes | op.support) & kHeadAxes)) / kCpuMultiplyAddsPerOp;
  }
  const double items = std::ceil(cover.items / target.threads) * target.threads;
  const double computing =
      items * cover.steps * tiling.tile_rows() * tiling.tile_columns * ops / target.ops_per_ns;
  const double bytes = least_traffic(loop, buffers);
  return {target.launch_ns + computing + bytes / target.bytes_per_ns, bytes};
}

}  // namespace fw
