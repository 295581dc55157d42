#include "runtime/executor/variants.h"

#include <utility>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int64_t kEndOfMember = INT64_MIN;
constexpr int64_t kWorkspaceAlignment = 64;
// With several dynamic sizes nearly every call is of a new kind, and would wait for a compiler.
constexpr size_t kVariantsWithoutDemand = 6;
constexpr int kCallsThatEarnAVariant = 32;
constexpr size_t kMostDemands = 4096;

std::string describe(const PlannedLaunch& launch_plan, int members) {
  const auto tiling_of = [&](const PlannedKernel& family) {
    return describe(family.plan.tiling, family.plan.passes);
  };
  if (members <= 1) return join(launch_plan.families, "", tiling_of);
  return cat("pack of ", members, ": ", join(launch_plan.families, "; ", tiling_of));
}

}  // namespace

LaunchVariants::LaunchVariants(std::string name,
                               std::vector<std::shared_ptr<const Specializer>> kernels,
                               Device& device, Planner planner)
    : name_(std::move(name)),
      kernels_(std::move(kernels)),
      device_(device),
      planner_(std::move(planner)) {}

void LaunchVariants::write_key(std::span<const Arguments> members, Key& key) const {
  key.clear();
  for (size_t i = 0; i < members.size(); ++i) {
    kernels_[i]->append_kind(members[i].pointers, members[i].symbols, key);
    key.push_back(kEndOfMember);
  }
}

LaunchVariants::Key LaunchVariants::key_to_serve(const Key& exact,
                                                 const SizeHistory::Visit& visit) {
  const std::lock_guard lock(mutex_);
  if (visit.is_recurring || variants_.size() < kVariantsWithoutDemand || variants_.contains(exact))
    return exact;
  if (demands_.size() == kMostDemands) demands_.clear();
  Demand& demand = demands_[exact];
  if (std::exchange(demand.last_visit, visit.number) != visit.number) ++demand.calls;
  if (demand.calls >= kCallsThatEarnAVariant) return exact;

  const auto for_each_member = [&](const auto& visit_member) {
    auto start = exact.begin();
    for (const auto& kernel : kernels_) {
      visit_member(*kernel, start - exact.begin());
      start = std::find(start, exact.end(), kEndOfMember) + 1;
    }
  };
  Key common = exact;
  for_each_member([&](const Specializer& kernel, size_t start) {
    kernel.forget_magnitudes(std::span(common).subspan(start));
  });
  Key& general = generals_.emplace(common, common).first->second;
  for_each_member([&](const Specializer& kernel, size_t start) {
    kernel.widen(std::span(general).subspan(start), std::span(exact).subspan(start));
  });
  return general;
}

PlannedLaunch LaunchVariants::plan(const Key& key, Variant& variant) const {
  Target portable = device_.target();
  portable.largest_cluster = std::min(portable.largest_cluster, kPortableCluster);
  PlannedLaunch launch_plan{name_, {}};
  std::map<std::pair<const Specializer*, Key>, int> families;
  auto start = key.begin();
  for (int place = 0; place < count(kernels_); ++place) {
    const Key kind(start, std::find(start, key.end(), kEndOfMember));
    start += count(kind) + 1;
    const auto [entry, is_new] = families.emplace(std::pair(kernels_[place].get(), kind), kNone);
    if (auto special = is_new ? kernels_[place]->specialize(kind) : Specializer::Special();
        !special.kernel.loop.ops.empty()) {
      auto plan = key.back() == kPortableClusters
                      ? plan_kernel(special.kernel.loop, special.kernel.buffers, portable)
                      : planner_(special.kernel, device_);
      if (!plan) bug("no tiling covers ", special.kernel.name);
      entry->second = count(launch_plan.families);
      launch_plan.families.push_back({std::move(special.kernel), std::move(*plan), 0});
      variant.symbol_units.push_back(std::move(special.symbol_units));
    }
    if (entry->second == kNone) continue;
    ++launch_plan.families[entry->second].members;
    variant.members.push_back({place, entry->second});
  }
  std::ranges::stable_sort(variant.members, {}, &Variant::Member::family);
  variant.tiling = describe(launch_plan, count(variant.members));
  return launch_plan;
}

void LaunchVariants::build(std::span<const Request> batch) {
  std::vector<Variant> variants(batch.size());
  std::vector<PlannedLaunch> launch_plans;
  std::vector<Variant*> with_work;
  for (size_t i = 0; i < batch.size(); ++i) {
    PlannedLaunch launch_plan = batch[i].launch->plan(batch[i].key, variants[i]);
    if (launch_plan.families.empty()) continue;
    launch_plans.push_back(std::move(launch_plan));
    with_work.push_back(&variants[i]);
  }
  Runnables built = batch[0].launch->device_.build(launch_plans);
  for (size_t i = 0; i < built.size(); ++i) with_work[i]->runnable = std::move(built[i]);
  for (size_t i = 0; i < batch.size(); ++i) {
    const std::lock_guard lock(batch[i].launch->mutex_);
    batch[i].launch->variants_.emplace(batch[i].key, std::move(variants[i]));
  }
}

const LaunchVariants::Variant* LaunchVariants::find(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = variants_.find(key);
  return found == variants_.end() ? nullptr : &found->second;
}

void LaunchVariants::Variant::launch(std::span<const Arguments> given, DeviceId device,
                                     Host& host) const {
  if (!runnable) return;
  const auto bytes_for = [&](const Member& member) {
    const Expr bytes = runnable->workspace_bytes[member.family];
    const int64_t exact = bytes == 0 ? 0 : evaluate(bytes, {given[member.place].symbols});
    return ceil_quotient(exact, kWorkspaceAlignment) * kWorkspaceAlignment;
  };
  int64_t bytes = 0;
  for (const Member& member : members) {
    const auto symbols = given[member.place].symbols;
    for (size_t id = 0; id < symbols.size(); ++id) symbols[id] /= symbol_units[member.family][id];
    bytes += bytes_for(member);
  }
  Ref workspace = no_ref();
  if (bytes > 0) {
    workspace = host.allocate(DType::U8, device, std::array{bytes}, std::array{int64_t{1}});
    char* next = static_cast<char*>(host.describe(workspace.get()).data);
    for (const Member& member : members) {
      given[member.place].pointers.back() = next;
      next += bytes_for(member);
    }
  }
  if (given.size() == 1) return runnable->run(given, device, host);
  std::vector<Arguments> by_family;
  by_family.reserve(members.size());
  for (const Member& member : members) by_family.push_back(given[member.place]);
  runnable->run(by_family, device, host);
}

}  // namespace fw
