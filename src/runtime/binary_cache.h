#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <unordered_map>

#include "codegen/generated.h"
#include "support/containers.h"

namespace fw {

// Compiled code by its source, so that nothing is compiled twice in a process.
template <class Binary>
class BinaryCache {
 public:
  // One binary for each of `codes`. Those that are missing are joined and go through `compile`.
  template <class Compile>
  std::vector<std::shared_ptr<Binary>> find(std::span<const Generated> codes, Compile compile) {
    std::vector<Generated> units;
    std::vector<std::vector<std::string>> keys;  // By unit.
    std::set<std::string> wanted;
    std::unique_lock lock(mutex_);
    for (const Generated& code : codes) {
      if (binaries_.contains(key_of(code)) || !wanted.insert(key_of(code)).second) continue;
      const auto fits = [&](const Generated& unit) { return can_join(unit, code); };
      const size_t unit = std::ranges::find_if(units, fits) - units.begin();
      if (unit == units.size()) {
        units.push_back({"", code.prologue, {}, {}});
        keys.emplace_back();
      }
      units[unit].text += code.text;
      extend(units[unit].launches, code.launches);
      keys[unit].push_back(key_of(code));
    }
    for (size_t unit = 0; unit < units.size(); ++unit) {
      lock.unlock();
      const std::shared_ptr<Binary> binary = compile(units[unit]);
      lock.lock();
      for (const std::string& key : keys[unit]) binaries_.emplace(key, binary);
    }
    std::vector<std::shared_ptr<Binary>> found;
    found.reserve(codes.size());
    for (const Generated& code : codes) found.push_back(binaries_.at(key_of(code)));
    return found;
  }

 private:
  // Variants of one kernel have one name.
  static bool can_join(const Generated& unit, const Generated& code) {
    return unit.prologue == code.prologue &&
           std::ranges::none_of(code.launches, [&](const Launch& launch) {
             return std::ranges::count(unit.launches, launch.entry, &Launch::entry) > 0;
           });
  }
  static std::string key_of(const Generated& code) { return code.prologue + code.text; }

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Binary>> binaries_;
};

}  // namespace fw
