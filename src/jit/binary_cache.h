#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <unordered_map>

#include "codegen/generated.h"
#include "support/containers.h"
#include "support/disk_cache.h"
#include "support/hash.h"

namespace fw {

// Compiled code by its source, in memory and on disk, so that nothing is compiled twice.
template <class Binary>
class BinaryCache {
 public:
  struct Toolchain {
    // All that decides a binary besides its source. If it is empty, the disk is not used.
    std::function<std::string()> identity;
    std::function<std::string(const Generated&)> compile;
    std::function<std::shared_ptr<Binary>(const std::string& compiled)> load;
  };

  // One binary for each of `codes`. Those that are missing are compiled together where they can be.
  std::vector<std::shared_ptr<Binary>> find(std::span<const Generated> codes,
                                            const Toolchain& tools) {
    std::vector<Unit> units;
    std::set<std::string> wanted;
    std::optional<std::string> identity;
    for (const Generated& code : codes) {
      const std::string key = key_of(code);
      if (known(key) || !wanted.insert(key).second) continue;
      if (!identity) identity = tools.identity();
      if (identity->empty() || !recall(key, *identity, tools)) add_to_a_unit(units, code);
    }
    for (const Unit& unit : units) build(unit, identity.value_or(""), tools);
    std::vector<std::shared_ptr<Binary>> found;
    found.reserve(codes.size());
    for (const Generated& code : codes) found.push_back(known(key_of(code)));
    return found;
  }

 private:
  static constexpr auto kNamespace = disk_cache::Namespace::Kernels;

  struct Unit {
    Generated code;
    std::vector<std::string> keys;
  };

  static std::string key_of(const Generated& code) { return code.prologue + code.text; }

  // Variants of one kernel have one name.
  static bool can_join(const Generated& unit, const Generated& code) {
    return unit.prologue == code.prologue &&
           std::ranges::none_of(code.launches, [&](const Launch& launch) {
             return std::ranges::count(unit.launches, launch.entry, &Launch::entry) > 0;
           });
  }

  static void add_to_a_unit(std::vector<Unit>& units, const Generated& code) {
    auto unit = std::ranges::find_if(units, [&](const Unit& u) { return can_join(u.code, code); });
    if (unit == units.end()) unit = units.insert(unit, Unit{{"", code.prologue, {}, {}}, {}});
    unit->code.text += code.text;
    extend(unit->code.launches, code.launches);
    unit->keys.push_back(key_of(code));
  }

  // On disk a source leads to the digest of its unit's binary, and that to the binary.
  bool recall(const std::string& key, const std::string& identity, const Toolchain& tools) {
    const auto digest = disk_cache::load(kNamespace, identity + key);
    if (!digest) return false;
    if (!known(*digest)) {
      const auto compiled = disk_cache::load(kNamespace, identity + *digest);
      if (!compiled) return false;
      remember(*digest, tools.load(*compiled));
    }
    remember(key, known(*digest));
    return true;
  }

  void build(const Unit& unit, const std::string& identity, const Toolchain& tools) {
    const std::string compiled = tools.compile(unit.code);
    const std::shared_ptr<Binary> binary = tools.load(compiled);
    for (const std::string& key : unit.keys) remember(key, binary);
    if (identity.empty()) return;
    const std::string digest = digest_of(compiled);
    disk_cache::store(kNamespace, identity + digest, compiled);
    for (const std::string& key : unit.keys) disk_cache::store(kNamespace, identity + key, digest);
  }

  std::shared_ptr<Binary> known(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = binaries_.find(key);
    return found == binaries_.end() ? nullptr : found->second;
  }
  void remember(const std::string& key, std::shared_ptr<Binary> binary) {
    const std::lock_guard lock(mutex_);
    binaries_.emplace(key, std::move(binary));
  }

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Binary>> binaries_;  // By source or by digest.
};

}  // namespace fw
