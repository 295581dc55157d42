#pragma once

#include <map>
#include <mutex>

#include "runtime/device.h"
#include "runtime/executor/size_history.h"
#include "runtime/executor/specialization_key.h"

namespace fw {

// A kernel or a pack, compiled for the first specialisation keys that it meets and for those that
// recur. A general variant serves the rest.
class LaunchVariants {
 public:
  using Key = std::vector<int64_t>;
  // At the end of a key, it asks for clusters that any part of a GPU can hold.
  static constexpr int64_t kPortableClusters = INT64_MAX;

  // `kernels` has one for each member.
  LaunchVariants(std::string name, std::vector<std::shared_ptr<const Specializer>> kernels)
      : name_(std::move(name)), kernels_(std::move(kernels)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Specializer& kernel(int member) const { return *kernels_[member]; }

  // Splits a key into one for each member.
  [[nodiscard]] std::vector<Key> keys_of_members(const Key& key) const;
  void write_key(std::span<const Arguments> members, Key& key) const;
  // Joins a key for each member.
  [[nodiscard]] static Key joined(const std::vector<Key>& keys);
  // Gives null until the variant is built.
  [[nodiscard]] const Runnable* find(const Key& key) const;
  // Gives the key of a general variant, unless `exact` is worth a variant of its own.
  Key key_to_serve(const Key& exact, const SizeHistory::Visit& visit);

  void add(const Key& key, std::unique_ptr<Runnable> variant);

 private:
  std::string name_;
  std::vector<std::shared_ptr<const Specializer>> kernels_;

  mutable std::mutex mutex_;
  std::map<Key, std::unique_ptr<Runnable>> variants_;
  struct Demand {
    int calls = 0;
    int64_t last_visit = 0;
  };
  std::map<Key, Demand> demands_;  // These are the keys that a general variant has served.
  std::map<Key, Key> generals_;    // Keyed by what the keys that they cover have in common.
};

}  // namespace fw
