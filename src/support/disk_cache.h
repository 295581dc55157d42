#pragma once

#include <optional>
#include <string>
#include <vector>

// What outlasts a process, under FUSEWIRE_CACHE_DIR. Any thread of any process may call these. An
// entry that is damaged, of another version or out of reach is a miss, and a write may be dropped.
namespace fw::disk_cache {

enum class Shelf : uint8_t { Kernels, Programs, Traces, Times };

// A key need not name Fusewire's version.
std::optional<std::string> load(Shelf shelf, const std::string& key);
void store(Shelf shelf, const std::string& key, const std::string& value);

struct Settings {
  bool is_on = true;
  // Holds a folder for each Parcel that the host has been handed, by its name. It is only read.
  std::string deliveries;
};
// Throws Error if FUSEWIRE_CACHE_MIB is no size.
void configure(Settings settings);

struct Contents {
  struct Shelved {
    std::string name;
    int entries = 0;
    int64_t bytes = 0;
  };
  std::string folder;  // Empty if the user has no home.
  int64_t limit;
  std::vector<Shelved> shelves;
};
Contents contents();
// Removes its own entries, and nothing else that the folder holds.
void clear();

// An entry, in the form that the host can take to another machine.
struct Parcel {
  std::string name;
  std::string contents;
};
struct News {
  std::vector<Parcel> used;  // Loaded or stored.
  std::vector<std::string> warnings;
};
bool has_news();
// What has happened since it was last called.
News take_news();

}  // namespace fw::disk_cache
