#include "runtime/executor/requests.h"

#include <set>

#include "ir/verifier.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using RunKernel = Executable::RunKernel;

template <class ValueOf>
LaunchVariants::Key key_for(const Executable& executable, const RunKernel& run, ValueOf value_of) {
  std::vector<std::vector<int64_t>> values;
  std::vector<Arguments> members;
  for (const Executable::Member& member : run.members) {
    values.emplace_back(member.symbols.size());
    std::ranges::transform(member.symbols, values.back().begin(), value_of);
    members.push_back({{}, values.back()});
  }
  LaunchVariants::Key key;
  executable.kernels[run.kernel]->write_key(members, key);
  return key;
}

LaunchVariants::Key universal_key(const Executable& executable, const RunKernel& run,
                                  const LaunchVariants::Key& exact, bool may_be_aligned) {
  const LaunchVariants& launch = *executable.kernels[run.kernel];
  auto keys = launch.keys_of_members(exact);
  bool is_aligned = may_be_aligned;
  for (int member = 0; member < count(keys); ++member)
    is_aligned &= launch.kernel(member).is_aligned(keys[member]);
  for (int member = 0; member < count(keys); ++member) {
    std::vector<bool> varies;
    for (const Expr size : run.members[member].symbols) varies.push_back(!size.constant());
    keys[member] = launch.kernel(member).universal(keys[member], varies, is_aligned);
  }
  return LaunchVariants::joined(keys);
}

class Builder {
 public:
  explicit Builder(const Executable& executable) : executable_(executable) {}

  void want(const RunKernel& run, LaunchVariants::Key key) {
    LaunchVariants& kernel = *executable_.kernels[run.kernel];
    if (kernel.find(key) != nullptr || !seen_.emplace(run.kernel, key).second) return;

    wanted_.push_back({&kernel, std::move(key), run.node});
  }

  void build() const {
    auto compiled = executable_.provider->kernels(executable_.program, wanted_);
    for (size_t i = 0; i < compiled.size(); ++i) {
      Device& device =
          executable_.devices.of(executable_.program.nodes[wanted_[i].node].loop()->device);
      wanted_[i].launch->add(wanted_[i].key, device.load(std::move(compiled[i])));
    }
  }

 private:
  const Executable& executable_;
  std::set<std::pair<int, LaunchVariants::Key>> seen_;
  std::vector<KernelProvider::Request> wanted_;
};

}  // namespace

LaunchVariants::Key traced_key(const Executable& executable, const RunKernel& run) {
  return key_for(executable, run, [](Expr size) { return size->hint; });
}

void build_for_traced_sizes(const Executable& executable) {
  Builder builder(executable);
  for (const auto& instruction : executable.instructions) {
    if (const auto* run = std::get_if<RunKernel>(&instruction))
      builder.want(*run, traced_key(executable, *run));
    if (const auto* run = std::get_if<Executable::RunUserKernel>(&instruction)) {
      const Program& program = executable.program;
      run->launch->build(
          traced_values(program.nodes[run->node].call()->arguments, program.buffers));
    }
  }
  builder.build();
}

void build_universal_variants(const Executable& executable) {
  Builder builder(executable);
  for (const auto& instruction : executable.instructions) {
    const auto* run = std::get_if<RunKernel>(&instruction);
    if (run == nullptr) continue;
    for (const bool is_aligned : {true, false})
      builder.want(*run, universal_key(executable, *run, traced_key(executable, *run), is_aligned));
  }
  builder.build();
}

LaunchVariants::Key key_to_serve(const Executable& executable, const RunKernel& run,
                                 const LaunchVariants::Key& exact,
                                 const SizeHistory::Visit& visit) {
  LaunchVariants& launch = *executable.kernels[run.kernel];
  if (!executable.has_universal_variants) return launch.key_to_serve(exact, visit);
  const DeviceId device = executable.program.nodes[run.node].loop()->device;
  const bool is_worth_building = visit.is_recurring && executable.provider->can_compile(device);
  return is_worth_building || launch.find(exact) != nullptr
             ? exact
             : universal_key(executable, run, exact, true);
}

void build_for_launch(const Executable& executable, const RunKernel& run, LaunchVariants::Key key,
                      std::span<const int64_t> symbols, const SizeHistory::Visit& visit) {
  Builder builder(executable);
  builder.want(run, std::move(key));
  const auto value_of = [&](Expr size) { return evaluate(size, {symbols}); };
  for (const auto& instruction : executable.instructions) {
    const auto* other = std::get_if<RunKernel>(&instruction);
    if (other == nullptr || !other->is_sized_by_inputs || other->node <= run.node) continue;
    const auto exact = key_for(executable, *other, value_of);
    builder.want(*other, key_to_serve(executable, *other, exact, visit));
  }
  builder.build();
}

}  // namespace fw
