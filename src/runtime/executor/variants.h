#pragma once

#include <map>
#include <mutex>

#include "runtime/device.h"
#include "runtime/executor/size_history.h"
#include "runtime/executor/specialization_key.h"

namespace fw {

// Gives a kernel its plan. Any thread may call it.
using Planner = std::function<std::optional<Plan>(const Kernel&, Device&)>;
inline std::optional<Plan> plan_by_estimate(const Kernel& kernel, Device& device) {
  return plan_kernel(kernel.loop, kernel.buffers, device.target());
}

// A kernel or a pack, compiled for the first kinds of launch that it meets and for those that
// recur. A general variant serves the rest.
class LaunchVariants {
 public:
  struct Variant {
    std::unique_ptr<Runnable> runnable;  // Null if there is no work at these sizes.
    struct Member {
      int place;
      int family;
    };
    std::vector<Member> members;                     // Those with work, as the runnable takes them.
    std::vector<std::vector<int64_t>> symbol_units;  // By family.
    std::string tiling;

    // False if the launcher's stream has too few multiprocessors for its clusters.
    [[nodiscard]] bool fits(DeviceId device, Launcher& launcher) const {
      return !runnable || runnable->fits(device, launcher);
    }
    void launch(std::span<const Arguments> given, DeviceId device, Host& host) const;
  };

  using Key = std::vector<int64_t>;
  // At the end of a key, it asks for clusters that any part of a GPU can hold.
  static constexpr int64_t kPortableClusters = INT64_MAX;

  // `kernels` has one for each member.
  LaunchVariants(std::string name, std::vector<std::shared_ptr<const Specializer>> kernels,
                 Device& device, Planner planner);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Device& device() const { return device_; }
  void write_key(std::span<const Arguments> members, Key& key) const;
  // Null until it is built.
  [[nodiscard]] const Variant* find(const Key& key) const;
  // That of a general variant, unless this kind of launch is worth one of its own.
  Key key_to_serve(const Key& exact, const SizeHistory::Visit& visit);

  struct Request {
    LaunchVariants* launch;
    Key key;
  };
  // The requests are for one device.
  static void build(std::span<const Request> batch);

 private:
  // Fills in all but the runnable.
  PlannedLaunch plan(const Key& key, Variant& variant) const;

  std::string name_;
  std::vector<std::shared_ptr<const Specializer>> kernels_;
  Device& device_;
  Planner planner_;
  mutable std::mutex mutex_;
  std::map<Key, Variant> variants_;
  struct Demand {
    int calls = 0;
    int64_t last_visit = 0;
  };
  std::map<Key, Demand> demands_;  // For the kinds that a general variant has served.
  std::map<Key, Key> generals_;    // By what their kinds have in common.
};

}  // namespace fw
