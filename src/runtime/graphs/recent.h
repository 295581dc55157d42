#pragma once

#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "support/hash.h"

namespace fw {

using Numbers = std::vector<int64_t>;
struct HashOfNumbers {
  uint64_t operator()(const Numbers& numbers) const {
    uint64_t hash = 0;
    for (const int64_t number : numbers) hash = mix(hash, number);
    return hash;
  }
};

// Tells whether a hash has come up lately, in constant memory.
class Sightings {
 public:
  bool repeats(uint64_t hash) {
    if (std::ranges::find(latest_, hash) != latest_.end()) return true;
    latest_[next_++ % latest_.size()] = hash;
    return false;
  }

 private:
  std::array<uint64_t, 1024> latest_ = {};
  size_t next_ = 0;
};

// A table of bounded weight, for values that are costly to make. Only one that has long been unused
// gives way, so keys that never stop changing cause little work.
template <class Value>
class Recent {
 public:
  Recent(int64_t capacity, int64_t patience) : room_(capacity), patience_(patience) {}

  Value* find(const Numbers& key, int64_t now) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.used_at = now;
    return &found->second.value;
  }

  bool make_room(int64_t weight, int64_t now) {
    for (auto entry = entries_.begin(); room_ < weight && entry != entries_.end();) {
      if (now - entry->second.used_at < patience_) {
        ++entry;
        continue;
      }
      room_ += entry->second.weight;
      entry = entries_.erase(entry);
    }
    return room_ >= weight || entries_.empty();
  }

  Value* add(const Numbers& key, Value value, int64_t weight, int64_t now) {
    room_ -= weight;
    return &entries_.emplace(key, Entry{std::move(value), weight, now}).first->second.value;
  }

 private:
  struct Entry {
    Value value;
    int64_t weight;
    int64_t used_at;
  };

  std::unordered_map<Numbers, Entry, HashOfNumbers> entries_;
  int64_t room_;
  int64_t patience_;
};

}  // namespace fw
