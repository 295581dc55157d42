#include "tiling/attention/planner.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/analysis/profile.h"

namespace fw {
namespace {

constexpr int kMostStepStages = 4;
// A tile program that takes less than so many launches gains from programmatic dependent launch.
constexpr double kLongestWithPdl = 20;

bool is_coordinate(Expr e) { return is_nonnegative(e) && e->range.high < INT32_MAX; }

bool suits_wgmma(const Loop& loop, const TileProgram& program) {
  return std::ranges::all_of(program.operands, [&](const TileOperand& operand) {
    const Expr lines = loop.extents[operand.line_axis];
    return operand.is_aligned && is_half(loop.ops[operand.load].dtype) && is_coordinate(lines) &&
           is_coordinate(loop.extents[operand.inner_axis]) &&
           is_coordinate(floor_div(operand.start, 8)) &&
           (lines == 1 || is_coordinate(operand.pitch - 1));
  });
}

// Items of unequal length start longest first, within as much of the batch as fits in L2.
int batch_section(const Loop& loop, const TileProgram& program, const Target& target) {
  if (program.is_live == kNone) return 1;
  int64_t bytes = 1;
  for (const TileOperand& operand : program.operands) {
    const Op& load = loop.ops[operand.load];
    if (operand.is_streamed && operand.is_multiplied())
      bytes += loop.points(load.support & ~set_of(program.batch_axes))->hint * size_of(load.dtype);
  }
  const int64_t batch = loop.points(set_of(program.batch_axes))->hint;
  const int64_t fitting = std::clamp<int64_t>(target.cache_bytes / bytes, 1, 1 << 16);
  return static_cast<int>(ceil_quotient(batch, ceil_quotient(batch, fitting)));
}

// Takes as many stages as fit, and returns false if that is too few.
bool fit_stages(AttentionTiling& tiling, const Target& target) {
  const int64_t room =
      std::min(target.shared_bytes_per_block,
               target.shared_bytes / tiling.blocks_per_sm - Target::kReservedSharedBytes);
  const auto fits = [&](int items, int steps) {
    tiling.item_stages = items;
    tiling.step_stages = steps;
    return tiling.shared_bytes() <= room;
  };
  return fits(2, kMostStepStages) || fits(2, 3) || fits(1, kMostStepStages) || fits(1, 3) ||
         (!tiling.overlaps && (fits(2, 2) || fits(1, 2)));
}

std::vector<AttentionTiling> gpu_tilings(const Loop& loop, TileProgram program,
                                         const Target& target) {
  AttentionTiling tiling;
  tiling.uses_wgmma = target.architecture.has_wgmma && suits_wgmma(loop, program);
  tiling.batch_section = batch_section(loop, program, target);
  tiling.program = std::move(program);
  const bool may_overlap = tiling.uses_wgmma && !tiling.program.dots.empty();
  std::vector<AttentionTiling> found;
  for (const auto& [groups, blocks] : {std::pair(2, 1), {3, 1}, {1, 1}, {1, 2}, {1, 3}, {1, 4}}) {
    for (const int columns : {128, 64, 32, 16}) {
      for (const bool overlaps : {false, true}) {
        tiling.warpgroups = groups;
        tiling.blocks_per_sm = blocks;
        tiling.most_blocks = blocks * target.sms;
        tiling.tile_columns = columns;
        tiling.overlaps = overlaps;
        tiling.takes_turns = tiling.moves_registers();
        tiling.lay_out(loop);
        if ((may_overlap || !overlaps) && fit_stages(tiling, target)) found.push_back(tiling);
      }
    }
  }
  return found;
}

}  // namespace

std::vector<Plan> attention_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                                  const Target& target, int most) {
  auto program = find_tile_program(loop, target.is_gpu ? buffers : std::vector<Buffer>());
  if (!program || (target.is_gpu && !target.can_generate_matmuls())) return {};
  if (!target.is_gpu) {
    CpuAttention tiling;
    tiling.vector_width = target.vector_bytes / 4;
    // Six columns of so many vectors leave room for the operands in 32 registers, or in 16.
    tiling.unroll = static_cast<int>(std::min<int64_t>(
        target.vector_bytes == 32 ? 2 : 4,
        power_of_two_above(ceil_quotient(loop.extents[kRowAxis]->hint, tiling.vector_width))));
    tiling.tile_columns = kMaskBlock;
    tiling.program = std::move(*program);
    return {{loop, {}, tiling, estimate_attention(loop, buffers, tiling, target)}};
  }
  std::vector<Choice> choices;
  for (AttentionTiling& tiling : gpu_tilings(loop, *program, target)) {
    const Estimate estimate = estimate_attention(loop, buffers, tiling, target);
    tiling.uses_pdl =
        target.architecture.has_pdl && estimate.ns < kLongestWithPdl * target.launch_ns;
    choices.push_back({std::move(tiling), estimate});
  }
  std::ranges::stable_sort(choices, {}, [](const Choice& choice) { return choice.estimate.ns; });
  std::vector<Plan> plans;
  for (Choice& choice : choices) {
    if (count(plans) < most) plans.push_back({loop, {}, std::move(choice.tiling), choice.estimate});
  }
  return plans;
}

}  // namespace fw
