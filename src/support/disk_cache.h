#pragma once

#include <optional>
#include <string>
#include <vector>

// What outlasts a process, under FUSEWIRE_CACHE_DIR. Any thread of any process may call these. An
// entry that is damaged, of another version or out of reach is a miss, and a write may be dropped.
namespace fw::disk_cache {

enum class Namespace : uint8_t { Kernels, Programs, Traces, Times };

// A key need not name Fusewire's version.
std::optional<std::string> load(Namespace space, const std::string& key);
void store(Namespace space, const std::string& key, const std::string& value);

struct Settings {
  bool is_on = true;
  // A read-only folder, with a subfolder for each Artifact that the host has imported.
  std::string imports;
};
// Throws Error if FUSEWIRE_CACHE_MIB is no size.
void configure(Settings settings);

struct Contents {
  struct NamespaceUsage {
    std::string name;
    int entries = 0;
    int64_t bytes = 0;
  };
  std::string folder;  // Empty if the user has no home.
  int64_t limit;
  std::vector<NamespaceUsage> namespaces;
};
Contents contents();
// Removes its own entries, and nothing else that the folder holds.
void clear();

// An entry, in the form that the host can take to another machine.
struct Artifact {
  std::string name;
  std::string contents;
};
struct Events {
  std::vector<Artifact> used;  // These were loaded or stored.
  std::vector<std::string> warnings;
};
bool has_events();
// Gives the events since the last call.
Events take_events();

// A bundle is a set of entries that travels with a saved function, whatever the settings are.
// From this call on, each entry that is loaded or stored is also added to a new bundle.
void start_bundle();
std::vector<Artifact> finish_bundle();
// A cache in memory must then pass its requests on, or the bundle would miss them.
bool is_bundling();
// The process keeps these entries, and prefers them to the folder's.
void supply(std::vector<Artifact> bundle);
bool is_supplied(Namespace space, const std::string& key);

}  // namespace fw::disk_cache
