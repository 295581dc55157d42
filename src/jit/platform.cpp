#include "jit/platform.h"

#include "codegen/cpu/generate.h"
#include "codegen/cuda/generate.h"
#include "codegen/cuda/pack.h"
#include "support/containers.h"
#include "support/disk_cache.h"

namespace fw {
namespace {

GeneratedLaunch generate(const PlannedLaunch& launch, const Target& target) {
  if (target.is_gpu && !launch.families.empty() && launch.is_pack()) return generate_pack(launch);
  GeneratedLaunch made;
  for (const PlannedKernel& family : launch.families) {
    made.families.push_back(target.is_gpu ? generate_cuda(family.kernel, family.plan)
                                          : generate_cpu(family.kernel, family.plan, target));
    made.groups.push_back({{count(made.groups)}, made.families.back()});
  }
  return made;
}

std::string describe(const PlannedLaunch& launch) {
  size_t members = 0;
  for (const PlannedKernel& family : launch.families) members += family.members.size();
  const std::string tilings = join(launch.families, "; ", [](const PlannedKernel& family) {
    return describe(family.plan.tiling, family.plan.passes);
  });
  return members > 1 ? cat("pack of ", members, ": ", tilings) : tilings;
}

// `binaries` starts with those of the launch's groups.
CompiledKernel put_together(const PlannedLaunch& launch, const GeneratedLaunch& generated,
                            std::span<const std::shared_ptr<const Binary>> binaries,
                            const Target& target) {
  CompiledKernel made;
  made.is_pack = !launch.families.empty() && launch.is_pack();
  made.tiling = describe(launch);
  for (size_t id = 0; id < launch.families.size(); ++id) {
    const auto& [kernel, plan, members, symbol_units] = launch.families[id];
    const double work_ns = std::max(1.0, (plan.estimate.ns - target.launch_ns) * target.threads);
    made.families.push_back({kernel, members, symbol_units, generated.families[id], work_ns});
  }
  for (const auto& [families, code] : generated.groups) {
    const auto& binary = binaries[made.groups.size()];
    made.groups.push_back({families, code, binary});
    made.code += code.text;
    // A CPU's threads take the work of all groups in one go.
    made.launches = target.is_gpu ? made.launches + count(code.launches)
                                  : std::max(made.launches, count(code.launches));
    made.registers = std::max(made.registers, binary->registers);
    made.spilled_bytes += binary->spilled_bytes;
  }
  return made;
}

// Relaxes __launch_bounds__, which changes no result. With no bound, the assembler chooses one
// itself, and at times spills a little to meet it.
std::optional<PlannedLaunch> with_more_registers(PlannedLaunch launch) {
  bool has_changed = false;
  for (PlannedKernel& family : launch.families) {
    int& blocks_per_sm = as<GpuMapping>(family.plan.tiling)->blocks_per_sm;
    has_changed |= blocks_per_sm != 1;
    // A persistent block that had to wait for room would run its share of the items alone.
    if (auto* attention = as<AttentionTiling>(family.plan.tiling);
        attention != nullptr && blocks_per_sm > 1)
      attention->most_blocks -= attention->most_blocks / blocks_per_sm;
    blocks_per_sm = launch.is_pack() ? 1 : std::max(1, blocks_per_sm - 1);
  }
  return has_changed ? std::optional(std::move(launch)) : std::nullopt;
}

}  // namespace

std::vector<CompiledKernel> Platform::build(std::span<const PlannedLaunch> batch) {
  std::vector<GeneratedLaunch> generated;
  generated.reserve(batch.size());
  std::vector<const Generated*> codes;
  for (const PlannedLaunch& launch : batch) {
    for (const auto& group : generated.emplace_back(generate(launch, target_)).groups)
      codes.push_back(&group.code);
  }
  const auto binaries = binaries_.find(codes, *this);
  std::span rest(binaries);
  std::vector<CompiledKernel> built;
  for (size_t i = 0; i < batch.size(); ++i) {
    CompiledKernel made = put_together(batch[i], generated[i], rest, target_);
    rest = rest.subspan(made.groups.size());
    const auto roomier = made.spilled_bytes > 0 ? with_more_registers(batch[i]) : std::nullopt;
    built.push_back(roomier ? std::move(build({&*roomier, 1})[0]) : std::move(made));
  }
  return built;
}

CompiledKernel Platform::build_copy_kernel() {
  const Generated code = generate_copy_kernel();
  CompiledKernel made;
  made.groups.push_back({{}, code, binaries_.find(std::array{&code}, *this)[0]});
  return made;
}

std::string Platform::library_of(std::vector<ScalarFunction> functions) {
  sort_unique(functions);
  const std::lock_guard lock(mutex_);
  std::string& library = libraries_[functions];
  if ((library.empty() || disk_cache::is_bundling()) && !functions.empty())
    library = compile_functions(functions);
  return library;
}

std::string Platform::compile_functions(const std::vector<ScalarFunction>& /*functions*/) const {
  bug("this platform cannot build Triton kernels");
}

Devices Platforms::devices() const {
  Devices found{cpu->device(), gpu ? gpu->device() : nullptr};
  for (const auto& [id, platform] : unlike) found.unlike[id] = platform->device();
  return found;
}

}  // namespace fw
