#pragma once

#include <map>
#include <mutex>

#include "runtime/device.h"

namespace fw {

// A kernel compiled for each kind of launch that it meets.
//
// A launch's kind is which pointers are aligned and, for each symbol, its magnitude and what it is
// divisible by. Within a kind the planner knows enough to use wide accesses and registers, and the
// plan depends on the kind alone, so results never depend on which sizes came first.
class KernelVariants {
 public:
  struct Variant {
    std::unique_ptr<Runnable> runnable;
    std::vector<int64_t> symbol_units;  // The kernel takes each symbol divided by this.
    std::string tiling;
    Estimate estimate;

    void launch(const LaunchArguments& arguments) const;
  };

  using Key = std::vector<int64_t>;

  KernelVariants(Kernel kernel, Device& device);

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  [[nodiscard]] Device& device() const { return device_; }
  // With no pointers, they are all taken to be aligned.
  [[nodiscard]] Key key_of(std::span<void* const> pointers, std::span<const int64_t> symbols) const;
  // Null until it is built.
  [[nodiscard]] const Variant* find(const Key& key) const;

  struct Request {
    KernelVariants* kernel;
    Key key;
  };
  // The requests are for different kernels of one device.
  static void build(std::span<const Request> batch);

 private:
  // Fills in all but the runnable. Gives nothing if the kernel has no work at those sizes.
  std::optional<Blueprint> plan(const Key& key, Variant& variant) const;

  Kernel kernel_;
  Device& device_;
  std::vector<bool> decides_alignment_;  // By symbol.
  mutable std::mutex mutex_;
  std::map<Key, Variant> variants_;
};

}  // namespace fw
