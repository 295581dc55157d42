#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

#include "codegen/kernel.h"

namespace fw {

// Compiled code by its source, so that nothing is compiled twice in a process.
template <class Binary>
class BinaryCache {
 public:
  // One binary for each of `codes`. Those that are missing are joined and go through `compile`.
  template <class Compile>
  std::vector<std::shared_ptr<Binary>> find(std::span<const Generated> codes, Compile compile) {
    std::vector<std::shared_ptr<Binary>> found(codes.size());
    std::map<std::string, std::vector<size_t>> missing;  // By prologue.
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < codes.size(); ++i) {
      found[i] = binaries_[key_of(codes[i])];
      if (!found[i]) missing[codes[i].prologue].push_back(i);
    }
    for (const auto& [prologue, places] : missing) {
      Generated joined{"", prologue, {}, {}};
      for (const size_t i : places) {
        joined.text += codes[i].text;
        joined.launches.insert(joined.launches.end(), codes[i].launches.begin(),
                               codes[i].launches.end());
      }
      lock.unlock();
      const std::shared_ptr<Binary> binary = compile(joined);
      lock.lock();
      for (const size_t i : places) found[i] = binaries_[key_of(codes[i])] = binary;
    }
    return found;
  }

 private:
  static std::string key_of(const Generated& code) { return code.prologue + code.text; }

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Binary>> binaries_;
};

}  // namespace fw
