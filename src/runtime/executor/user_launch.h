#pragma once

#include <mutex>

#include "runtime/cuda/gpu_device.h"
#include "runtime/provider.h"

namespace fw {

// The arguments of one launch of a user's kernel, indexed like those of its call.
struct UserArguments {
  std::vector<int64_t> values;  // Addresses and integers.
  std::vector<double> reals;
  // Memory that the kernel changes and may also read, with its length.
  std::vector<std::pair<void*, int64_t>> updated = {};
};

// One call of a user's kernel in a program. Like Triton, it compiles for each specialisation key,
// and times the configs if there are several. Any thread may launch it.
class UserLaunch {
 public:
  UserLaunch(UserKernel kernel, const std::vector<Argument>& arguments,
             std::shared_ptr<KernelProvider> provider, GpuDevice& device, DeviceId id);

  [[nodiscard]] const UserKernel& kernel() const { return kernel_; }
  [[nodiscard]] DeviceId device() const { return id_; }

  // Throws BuildFailed unless some config can run.
  void build(const std::vector<int64_t>& values);
  void launch(const UserArguments& arguments, Host& host);

 private:
  struct Variant {
    UserBinary binary;
    Launch entry;
    std::shared_ptr<GpuModule> module;  // This is null if the config cannot be built.
  };
  struct Variants {
    std::vector<Variant> by_config;
    std::map<std::vector<int64_t>, int> fastest;  // Keyed by the values of the tuning keys.
    bool are_checked = false;
  };
  using Key = std::vector<uint8_t>;

  [[nodiscard]] Key key_of(const std::vector<int64_t>& values) const;
  Variants* find(const Key& key);
  [[nodiscard]] Variant compile(int config, const std::vector<int64_t>& values) const;
  int choose_config(Variants& variants, const UserArguments& arguments, Host& host);
  std::optional<int> time_configs(const Variants& variants, const UserArguments& arguments,
                                  Host& host) const;
  void run(const Variants& variants, int config, const UserArguments& arguments, Host& host,
           Launcher& launcher) const;

  UserKernel kernel_;
  std::shared_ptr<KernelProvider> provider_;
  GpuDevice& device_;
  DeviceId id_;
  // The arguments that decide the variant, each with whether its magnitude counts too.
  std::vector<std::pair<int, bool>> specialized_;
  std::mutex mutex_;
  std::map<Key, Variants> variants_;
};

}  // namespace fw
