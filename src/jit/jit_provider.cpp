#include "jit/jit_provider.h"

#include <atomic>
#include <thread>

#include <mutex>
#include "ir/verifier.h"
#include "jit/tuning.h"
#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/float_environment.h"
#include "support/parallel.h"
#include "userkernel/splice.h"

namespace fw {
namespace {

constexpr int kMostThreads = 16;
constexpr int kFewestInABatch = 4;

class JitProvider final : public KernelProvider {
 public:
  JitProvider(Platforms platforms, Tuning tuning)
      : platforms_(std::move(platforms)), tuning_(tuning) {}

  std::vector<CompiledKernel> kernels(const Program& program,
                                      std::span<const Request> requests) override {
    const DefaultFloatEnvironment environment;
    const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, kMostThreads);
    std::map<Platform*, std::vector<const Request*>> by_platform;
    for (const Request& request : requests)
      by_platform[&platforms_.of(program.nodes[request.node].loop()->device)].push_back(&request);
    std::vector<Batch> batches;
    for (const auto& [platform, own] : by_platform) {
      const int share = std::max<int>(kFewestInABatch, ceil_quotient(count(own), threads));
      const int size = std::min(share, platform->batch_size());
      for (int first = 0; first < count(own); first += size)
        batches.push_back(
            {*platform, std::span(own).subspan(first, std::min(size, count(own) - first))});
    }
    std::vector<CompiledKernel> built(requests.size());
    std::atomic<size_t> done = 0;
    run_in_parallel(count(batches), threads, [&](int batch) {
      set_activity(cat("building kernels, ", done.load(), " of ", requests.size(), " done"));
      auto made = build(program, batches[batch]);
      for (size_t i = 0; i < made.size(); ++i)
        built[batches[batch].requests[i] - requests.data()] = std::move(made[i]);
      done += made.size();
    });
    return built;
  }

  UserBinary user_kernel(const UserKernel& kernel, int config, const std::vector<int64_t>& values,
                         DeviceId device) override {
    const KernelConfig& setting = kernel.configs[config];
    TritonCompiler& triton = *kernel.compiler;
    UserBinary binary = kernel.is_spliced
                            ? triton.from_ir(config, with_multiples(setting, values),
                                             platforms_.of(device).library_of(kernel.functions))
                            : triton.from_source(config, values);
    if (kernel.is_spliced) binary.parameters = setting.parameters;
    const auto maps =
        std::ranges::count(binary.parameters, Parameter::Kind::TensorMap, &Parameter::kind);
    if (maps != count(binary.tensor_maps))
      throw BuildFailed(cat("Triton does not describe the tensor descriptors of ", binary.name));
    const int room = platforms_.of(device).target().shared_bytes_per_block;
    if (binary.shared_bytes > room) {
      throw BuildFailed(cat("the Triton kernel ", binary.name, " needs ", binary.shared_bytes,
                            " bytes of shared memory, and the GPU has ", room));
    }
    return binary;
  }

  bool can_compile(DeviceId device) override {
    const std::lock_guard lock(mutex_);
    const auto [known, is_new] = can_compile_.emplace(device, false);
    if (is_new) known->second = !platforms_.of(device).identity().empty();
    return known->second;
  }

  CompiledKernel copy_kernel() override { return platforms_.gpu->build_copy_kernel(); }

 private:
  struct Batch {
    Platform& platform;
    std::span<const Request* const> requests;
  };

  [[nodiscard]] std::vector<CompiledKernel> build(const Program& program, const Batch& batch) const
      try {
    std::vector<PlannedLaunch> planned;
    for (const Request* request : batch.requests)
      planned.push_back(plan_launch(*request, batch.platform));
    return batch.platform.build(planned);
  } catch (const InternalError& error) {
    // Built alone, the kernel that is at fault names itself.
    for (size_t i = 0; batch.requests.size() > 1 && i < batch.requests.size(); ++i)
      std::ignore = build(program, {batch.platform, batch.requests.subspan(i, 1)});
    bug(error.what(), "\nThe kernel comes from ",
        describe_origins(program, program.nodes[batch.requests[0]->node]));
  }

  // Members with the same kernel and the same key form a family. Those with no work are left out.
  [[nodiscard]] PlannedLaunch plan_launch(const Request& request, Platform& platform) const {
    PlannedLaunch launch{request.launch->name(), {}};
    std::map<std::pair<const Specializer*, LaunchVariants::Key>, int> families;
    const auto keys = request.launch->keys_of_members(request.key);
    for (int member = 0; member < count(keys); ++member) {
      const Specializer& general = request.launch->kernel(member);
      const auto [family, is_new] = families.emplace(std::pair(&general, keys[member]), kNone);
      if (is_new) {
        auto special = general.specialize(keys[member], true);
        // What folds away at these sizes can leave reductions that no tiling covers.
        if (general.kernel().symbols > 0 && !has_tiling(special.kernel.loop))
          special = general.specialize(keys[member], false);
        if (special.kernel.loop.ops.empty()) continue;
        Plan plan = plan_of(special.kernel, platform,
                            request.key.back() == LaunchVariants::kPortableClusters);
        family->second = count(launch.families);
        launch.families.push_back(
            {std::move(special.kernel), std::move(plan), {}, std::move(special.symbol_units)});
      }
      if (family->second != kNone) launch.families[family->second].members.push_back(member);
    }
    return launch;
  }

  [[nodiscard]] Plan plan_of(const Kernel& kernel, Platform& platform,
                             bool needs_portable_clusters) const {
    Target target = platform.target();
    if (needs_portable_clusters)
      target.largest_cluster = std::min(target.largest_cluster, kPortableCluster);
    auto plan = tuning_ == Tuning::Off || needs_portable_clusters
                    ? plan_kernel(kernel.loop, kernel.buffers, target)
                    : tuned_plan(kernel, platform, tuning_ == Tuning::SameBits);
    if (!plan) bug("no tiling covers ", kernel.name);
    return std::move(*plan);
  }

  Platforms platforms_;
  Tuning tuning_;
  std::mutex mutex_;
  std::map<DeviceId, bool> can_compile_;
};

}  // namespace

std::shared_ptr<KernelProvider> make_jit_provider(Platforms platforms, Tuning tuning) {
  return std::make_shared<JitProvider>(std::move(platforms), tuning);
}

}  // namespace fw
