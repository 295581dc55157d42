#include "runtime/executor/variants.h"

#include <utility>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int64_t kEndOfMember = INT64_MIN;

// With several dynamic sizes nearly every call has a new key, and would wait for a compiler.
constexpr size_t kVariantsWithoutDemand = 6;
constexpr int kCallsThatEarnAVariant = 32;
constexpr size_t kMostDemands = 4096;

}  // namespace

void LaunchVariants::write_key(std::span<const Arguments> members, Key& key) const {
  key.clear();
  for (size_t i = 0; i < members.size(); ++i) {
    kernels_[i]->append_key(members[i].pointers, members[i].symbols, key);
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

std::vector<LaunchVariants::Key> LaunchVariants::keys_of_members(const Key& key) const {
  std::vector<Key> keys;
  for (auto start = key.begin(); keys.size() < kernels_.size(); start += count(keys.back()) + 1)
    keys.emplace_back(start, std::find(start, key.end(), kEndOfMember));
  return keys;
}

LaunchVariants::Key LaunchVariants::joined(const std::vector<Key>& keys) {
  Key whole;
  for (const Key& key : keys) {
    whole.insert(whole.end(), key.begin(), key.end());
    whole.push_back(kEndOfMember);
  }
  return whole;
}

const Runnable* LaunchVariants::find(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = variants_.find(key);
  return found == variants_.end() ? nullptr : found->second.get();
}

void LaunchVariants::add(const Key& key, std::unique_ptr<Runnable> variant) {
  const std::lock_guard lock(mutex_);
  variants_.emplace(key, std::move(variant));
}

}  // namespace fw
