#include "driver/passes.h"

#include <climits>

#include "schedule/attention/block_masks.h"
#include "schedule/attention/formation.h"
#include "schedule/attention/neighbours.h"
#include "schedule/attention/stacked_results.h"
#include "schedule/chunks/chunks.h"
#include "schedule/collectives/overlap.h"
#include "schedule/dead_code.h"
#include "schedule/fusion/checks.h"
#include "schedule/fusion/equal_loops.h"
#include "schedule/fusion/fusion.h"
#include "schedule/fusion/origins.h"
#include "schedule/fusion/transposes.h"
#include "schedule/launch/few_cuts.h"
#include "schedule/launch/packing.h"
#include "schedule/matmul/addends.h"
#include "schedule/matmul/heads.h"
#include "schedule/matmul/matmuls.h"
#include "schedule/memory/early_gathers.h"
#include "schedule/memory/in_place.h"
#include "schedule/memory/order.h"
#include "schedule/memory/reuse.h"
#include "support/containers.h"

namespace fw {
namespace {

struct Context {
  const PassSettings& settings;
  const Options& options;
  const Targets& targets;
  UserFusion& spliced;
  OriginPruner origins;
};

Program splice(Program program, Context& context) {
  const PassSettings& settings = context.settings;
  context.spliced =
      fuse_user_kernels(std::move(program), settings.user_kernels,
                        {context.targets, settings.splice_veto, context.options.communication});
  return std::move(context.spliced.program);
}

Program generate_matmuls(Program program, Context& context) {
  const PassSettings& settings = context.settings;
  return schedule_matmuls(std::move(program), settings.fusion,
                          {context.options.generate_products, context.options.fusion,
                           settings.trusts_traced_sizes, settings.visible_outputs});
}

Program chunk(Program program, Context& context) {
  const Options& options = context.options;
  const int first_rounded =
      options.rounds_partial_sums ? context.settings.visible_outputs : INT_MAX;
  return work_in_chunks(std::move(program), context.targets, options.chunk_bytes,
                        {options.generate_products != false, first_rounded});
}

struct Pass {
  std::string_view stage;
  std::string_view name;
  Program (*run)(Program, Context&);
  bool is_fusion = false;  // The option fusion=False turns it off.
};

constexpr bool kFusion = true;

// A pass that calls `function` with the program `p`, and with whatever it needs of the context `c`.
#define FW_CALL(function, ...)                                \
  [](Program p, [[maybe_unused]] Context& c) {                \
    return function(std::move(p) __VA_OPT__(, ) __VA_ARGS__); \
  }

// clang-format off
constexpr auto kPasses = std::to_array<Pass>({
  {"lower",    "keep_index_checks", FW_CALL(keep_index_checks)},
  {"lower",    "share_heads",       FW_CALL(share_heads)},
  {"lower",    "dead_code",         FW_CALL(remove_dead_code)},
  {"fuse",     "form_tiles",        FW_CALL(form_tile_programs, c.targets, c.options.generate_attention), kFusion},
  {"fuse",     "choose_operands",   FW_CALL(choose_operands, c.targets)},
  {"fuse",     "dead_code",         FW_CALL(remove_dead_code)},
  {"fuse",     "fold_addends",      FW_CALL(fold_addends), kFusion},
  {"fuse",     "fuse_loops",        FW_CALL(fuse, c.settings.fusion), kFusion},
  {"fuse",     "unstack_results",   FW_CALL(unstack_results), kFusion},
  {"fuse",     "fuse_into_tiles",   FW_CALL(fuse_into_tile_programs, c.targets), kFusion},
  {"fuse",     "dead_code",         FW_CALL(remove_dead_code), kFusion},
  {"fuse",     "skip_blocks",       FW_CALL(skip_masked_blocks)},
  {"fuse",     "equal_loops",       FW_CALL(share_equal_loops), kFusion},
  {"fuse",     "transpose_loads",   FW_CALL(transpose_operands, c.targets), kFusion},
  // Loops are fused by now, so that a user's kernel takes in whole chains.
  {"splice",   "splice_loops",      splice},
  {"splice",   "dead_code",         FW_CALL(remove_dead_code)},
  {"products", "generate_matmuls",  generate_matmuls},
  {"products", "gather_early",      FW_CALL(gather_before_overwriting), kFusion},
  {"products", "prune_origins",     FW_CALL(c.origins.prune), kFusion},
  {"products", "work_in_chunks",    chunk, kFusion},
  // Buffers are plain values until here, so fusion never has to think about mutation.
  {"place",    "place_updates",     FW_CALL(place_updates)},
  {"arrange",  "order_for_memory",  FW_CALL(order_for_memory)},
  {"arrange",  "order_for_graphs",  FW_CALL(order_for_few_cuts, c.options.capture, c.targets.gpu)},
  {"arrange",  "order_for_overlap", FW_CALL(order_for_overlap, c.targets, c.options.communication)},
  {"arrange",  "reuse_buffers",     FW_CALL(reuse_dying_buffers)},
  {"arrange",  "pack_launches",     FW_CALL(pack_launches, c.targets), kFusion},
});
// clang-format on

#undef FW_CALL

}  // namespace

std::vector<std::string_view> stage_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPasses) push_unique(names, pass.stage);
  return names;
}

Program run_passes(Program program, std::string_view first_stage, const PassSettings& settings,
                   Trace& trace, UserFusion& spliced) {
  Context context{settings, settings.options, settings.fusion.targets, spliced,
                  OriginPruner(program)};
  std::vector<std::string_view> stages = stage_names();
  stages.erase(stages.begin(), std::ranges::find(stages, first_stage));
  if (settings.user_kernels.empty()) std::erase(stages, "splice");
  for (const std::string_view stage : stages) {
    program = trace.stage(stage, &program, [&] {
      Program changed = program;
      for (const Pass& pass : kPasses) {
        if (pass.stage != stage) continue;
        if (settings.options.fusion || !pass.is_fusion)
          changed = pass.run(std::move(changed), context);
        trace.after_pass(stage, pass.name, changed);
      }
      return changed;
    });
    if (stage != "splice") continue;
    trace.stages.back().seconds -= spliced.analysis_seconds;
    trace.stages.push_back({"inspect", spliced.analysis_seconds});
  }
  return program;
}

}  // namespace fw
