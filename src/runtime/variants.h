#pragma once

#include <map>
#include <mutex>

#include "runtime/device.h"
#include "runtime/specializing.h"

namespace fw {

// Gives a kernel its plan. Any thread may call it.
using Planner = std::function<std::optional<Plan>(const Kernel&, Device&)>;
inline std::optional<Plan> plan_by_estimate(const Kernel& kernel, Device& device) {
  return plan_kernel(kernel.loop, kernel.buffers, device.target());
}

// A kernel or a pack, compiled for each kind of launch that it meets.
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

    void launch(std::span<const Arguments> given, DeviceId device, Host& host) const;
  };

  using Key = std::vector<int64_t>;

  // `kernels` has one for each member.
  LaunchVariants(std::string name, std::vector<std::shared_ptr<const Specializer>> kernels,
                 Device& device, Planner planner);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Device& device() const { return device_; }
  void write_key(std::span<const Arguments> members, Key& key) const;
  // Null until it is built.
  [[nodiscard]] const Variant* find(const Key& key) const;

  struct Request {
    LaunchVariants* launch;
    Key key;
  };
  // The requests are for one device.
  static void build(std::span<const Request> batch);

 private:
  // Fills in all but the runnable.
  Recipe plan(const Key& key, Variant& variant) const;

  std::string name_;
  std::vector<std::shared_ptr<const Specializer>> kernels_;
  Device& device_;
  Planner planner_;
  mutable std::mutex mutex_;
  std::map<Key, Variant> variants_;
};

}  // namespace fw
