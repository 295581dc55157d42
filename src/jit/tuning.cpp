#include "jit/tuning.h"

#include <cmath>
#include <mutex>

#include "ir/canonical.h"
#include "ir/printer.h"
#include "jit/timing_cache.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

constexpr int64_t kMostBytes = int64_t{8} << 30;
constexpr double kNsPerBatch = 3e5;
constexpr int kBatches = 4;
// Below this many launches' time, a clock measures the launch and not the tiling.
constexpr double kShortestToTune = 4;
// Timing is noisy too, so another plan must win by this much.
constexpr double kMeasuredWin = 0.985;
// Repeated, it is a small positive number in every floating-point type.
constexpr uint8_t kOrdinaryByte = 0x3c;

// Gives the bytes that each buffer's accesses can reach, or nothing if the kernel cannot be timed.
std::optional<std::vector<int64_t>> bytes_to_run(const Kernel& kernel) {
  std::vector<int64_t> bytes(kernel.buffers.size());
  int64_t total = 0;
  for (const Op& op : kernel.loop.ops) {
    if (op.may_raise() || op.is(OpKind::Assert) || op.index->has_indirect) return std::nullopt;
    if (op.is(OpKind::Dot) && op.mask != kNone) return std::nullopt;  // Its work depends on data.
    if (!op.is_access()) continue;
    const Range reach = op.index->range;
    if (reach.low < 0 || reach.high > kMostBytes) return std::nullopt;
    const int64_t needed = (reach.high + 4) * size_of(op.dtype);
    total += std::max<int64_t>(0, needed - bytes[op.buffer]);
    bytes[op.buffer] = std::max(bytes[op.buffer], needed);
  }
  return total <= kMostBytes && !kernel.has_any_length ? std::optional(bytes) : std::nullopt;
}

std::string identity_of(const Kernel& kernel, const Plan& plan, const Target& target) {
  const auto alignment = [](const Buffer& buffer) { return buffer.aligned ? "a" : "u"; };
  return cat("target ", target.architecture.sm, " ", target.sms, " ", target.threads, " ",
             target.vector_bytes, " ", std::llround(target.bytes_per_ns), "\n",
             to_text(plan.tiling), " ", join(kernel.buffers, "", alignment), "\n",
             kernel.structure(), to_text(plan.loop));
}

std::optional<double> run_on_bench(const PlannedKernel& planned, const std::vector<int64_t>& bytes,
                                   Platform& platform) {
  const Kernel& kernel = planned.kernel;
  const PlannedLaunch launch{kernel.name, {planned}};
  const auto runnable = platform.device()->load(std::move(platform.build({&launch, 1})[0]));
  std::vector<Expr> used;
  collect_symbols(kernel.loop, used);
  std::vector<int64_t> symbols(kernel.symbols);
  for (const Expr symbol : used) symbols[symbol->number] = symbol->hint;

  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const auto bench = platform.device()->bench(kernel.loop.device);
  if (!bench) return std::nullopt;
  uint64_t host_scalar = 0;
  std::vector<void*> pointers;
  for (BufferId id = 0; id < count(bytes); ++id) {
    const uint8_t fill = is_float(kernel.buffers[id].dtype) ? kOrdinaryByte : 1;
    pointers.push_back(kernel.is_by_value(id) ? &host_scalar
                                              : bench->allocate(bytes[id] + 1, fill));
  }
  pointers.push_back(bench->allocate(
      evaluate(runnable->compiled.families[0].entries.workspace_bytes, {symbols}) + 1, 0));
  if (contains(pointers, nullptr)) return std::nullopt;

  const Arguments arguments{pointers, symbols};
  const int launches =
      static_cast<int>(std::clamp(kNsPerBatch / planned.plan.estimate.ns, 2.0, 20.0));
  double best = HUGE_VAL;
  for (int batch = 0; batch < kBatches; ++batch) {
    best = std::min(best, bench->nanoseconds([&] {
      for (int i = 0; i < launches; ++i) runnable->run({&arguments, 1}, kernel.loop.device, *bench);
    }));
  }
  return std::max(1.0, best / launches);
}

std::optional<double> time_of(const Kernel& kernel, const Plan& plan, Platform& platform) {
  const auto bytes = bytes_to_run(kernel);
  if (!bytes) return std::nullopt;
  const std::string identity = identity_of(kernel, plan, platform.target());
  if (const auto known = recall_time(identity)) return known;
  const auto measured = run_on_bench({kernel, plan}, *bytes, platform);
  if (!measured) return std::nullopt;
  remember_time(identity, *measured);
  return recall_time(identity);
}

}  // namespace

std::optional<Plan> tuned_plan(const Kernel& kernel, Platform& platform, bool same_bits) {
  auto plans = close_plans(kernel.loop, kernel.buffers, platform.target(), same_bits);
  if (plans.empty()) return std::nullopt;
  Plan* best = plans.data();
  if (plans.size() == 1 || best->estimate.ns < kShortestToTune * platform.target().launch_ns)
    return *best;
  auto to_beat = time_of(kernel, *best, platform);
  for (Plan& plan : plans) {
    const auto time = to_beat ? time_of(kernel, plan, platform) : std::nullopt;
    if (!time || !to_beat || *time > kMeasuredWin * *to_beat) continue;
    best = &plan;
    to_beat = time;
  }
  return *best;
}

std::optional<double> measure_loop(const Loop& loop, const Program& program, Platform& platform) {
  const Node node{at_traced_sizes(loop)};
  const Kernel kernel = extract_kernel(program, node).kernel;
  const auto plan = plan_kernel(kernel.loop, kernel.buffers, platform.target());
  return plan && !kernel.loop.ops.empty() ? time_of(kernel, *plan, platform) : std::nullopt;
}

}  // namespace fw
