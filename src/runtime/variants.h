#pragma once

#include <map>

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
  };

  KernelVariants(Kernel kernel, Device& device) : kernel_(std::move(kernel)), device_(device) {}

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  // Compiles the variant for aligned pointers and these sizes. Call it once, before any launch.
  void prepare(std::span<const int64_t> symbols);
  [[nodiscard]] const Variant& prepared() const { return *prepared_; }
  void launch(const LaunchArguments& arguments);

 private:
  using Key = std::vector<int64_t>;

  [[nodiscard]] Key key_of(std::span<void* const> pointers, std::span<const int64_t> symbols) const;
  [[nodiscard]] Variant build(const Key& key) const;
  const Variant& find(const LaunchArguments& arguments);

  Kernel kernel_;
  Device& device_;
  std::mutex mutex_;
  std::map<Key, Variant> variants_;
  Key prepared_key_;
  const Variant* prepared_ = nullptr;
};

}  // namespace fw
