#include "support/disk_cache.h"

#include <array>
#include <atomic>
#include <charconv>
#include <ctime>
#include <map>
#include <mutex>
#include <set>

#include "support/containers.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/private_folder.h"
#include "support/version.h"

namespace fw::disk_cache {
namespace {

constexpr auto kNamespaces = std::to_array<const char*>({"kernels", "programs", "traces", "times"});
constexpr int64_t kDefaultMiB = 1024;
// Listing every file takes a while, so a process does it once for each such share that it writes.
constexpr int64_t kSharesOfLimit = 16;
constexpr int64_t kLeastBytesOfAFile = 4096;
constexpr double kSecondsUntilATemporaryIsAbandoned = 3600;

constexpr std::string_view kArtifactPrefix = "fusewire-";

using Bundle = std::map<std::string, std::string>;  // It holds each file by its name.

struct State {
  std::mutex mutex;
  Settings settings;
  int64_t limit = kDefaultMiB << 20;
  std::map<std::string, int64_t> unlisted_bytes;  // The key is the cache's root folder.
  std::set<std::string> objections;
  Events events;
  std::atomic<bool> has_events = false;
  Bundle supplied;
  std::optional<Bundle> bundled;
};

State& state() {
  static State all;
  return all;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): none is set here.
  return value != nullptr ? value : "";
}

// Gives an empty path if the user has no home.
std::string root_path() {
  for (const auto& [name, below] : {std::pair("FUSEWIRE_CACHE_DIR", ""),
                                    {"XDG_CACHE_HOME", "/fusewire"},
                                    {"HOME", "/.cache/fusewire"}}) {
    if (const std::string folder = variable(name); !folder.empty()) return folder + below;
  }
  return "";
}

int64_t limit_in_bytes() {
  const std::string given = variable("FUSEWIRE_CACHE_MIB");
  if (given.empty()) return kDefaultMiB << 20;
  uint32_t mebibytes = 0;
  const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), mebibytes);
  if (error != std::errc() || end != given.data() + given.size())
    fail("FUSEWIRE_CACHE_MIB takes a whole number of MiB, not ", quote(given));
  return int64_t{mebibytes} << 20;
}

std::optional<PrivateFolder> open_below(const std::string& root, const std::string& name,
                                        PrivateFolder::Access access) {
  if (root.empty()) return std::nullopt;
  std::string objection;
  const auto top = PrivateFolder::open(root, access, objection);
  auto folder = top ? top->enter(name, objection) : std::nullopt;
  if (!objection.empty() && state().objections.insert(objection).second) {
    state().events.warnings.push_back(
        cat("Fusewire refuses to use the cache folder ", objection,
            ". A cache holds code that gets run, so make the folder yours alone (chmod go-w), or "
            "set FUSEWIRE_CACHE_DIR to another."));
    state().has_events = true;
  }
  return folder;
}

// A file holds a checksum of the rest, a heading with the whole key, and the value.
class Entry {
 public:
  Entry(Namespace space, const std::string& key)
      : space_(kNamespaces[static_cast<size_t>(space)]),
        heading_(cat(source_digest(), " ", space_, " ", key.size(), "\n", key)),
        name_(digest_of(heading_)) {}

  [[nodiscard]] std::string sealed(const std::string& value) const {
    const std::string rest = heading_ + value;
    return digest_of(rest) + rest;
  }
  [[nodiscard]] std::string value_in(const std::string& file) const {
    return file.substr(kDigestLength + heading_.size());
  }

  [[nodiscard]] std::optional<std::string> read() const {
    const auto folder = open_below(root_path(), space_, {});
    return folder ? if_intact(folder->read(name_)) : std::nullopt;
  }

  // PyTorch makes these folders as the umask says, and itself runs what it finds beside them.
  [[nodiscard]] std::optional<std::string> read_imported() const {
    const auto folder =
        open_below(state().settings.imports, artifact_name(), {.trusts_group = true});
    if (!folder) return std::nullopt;
    for (const PrivateFolder::File& file : folder->files()) {
      if (auto contents = if_intact(folder->read(file.name))) return contents;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<std::string> read_in(const Bundle& bundle) const {
    const auto found = bundle.find(name_);
    return found == bundle.end() ? std::nullopt : if_intact(found->second);
  }

  void add_to_bundle(const std::string& file) const {
    if (auto& bundle = state().bundled) (*bundle)[name_] = file;
  }

  void write(const std::string& file) const {
    if (const auto folder = open_below(root_path(), space_, {.creates = true}))
      folder->write(name_, file);
  }

  void announce(std::string file) const {
    state().events.used.push_back({artifact_name(), std::move(file)});
    state().has_events = true;
  }

 private:
  [[nodiscard]] std::string artifact_name() const { return cat(kArtifactPrefix, name_); }

  [[nodiscard]] std::optional<std::string> if_intact(std::optional<std::string> file) const {
    if (!file || file->size() < kDigestLength) return std::nullopt;
    const auto rest = std::string_view(*file).substr(kDigestLength);
    return rest.starts_with(heading_) && file->starts_with(digest_of(rest)) ? file : std::nullopt;
  }

  std::string space_;
  std::string heading_;
  std::string name_;
};

bool is_ours(const std::string& name) {
  return name.size() >= kDigestLength &&
         name.find_first_not_of("0123456789abcdef") >= kDigestLength;
}

// Evicts the least recently used entries.
void shrink_to(int64_t bytes) {
  std::vector<PrivateFolder> folders;
  std::vector<std::pair<size_t, PrivateFolder::File>> files;
  const auto now = static_cast<double>(std::time(nullptr));
  for (const char* space : kNamespaces) {
    auto folder = open_below(root_path(), space, {});
    if (!folder) continue;
    for (PrivateFolder::File& file : folder->files()) {
      if (!is_ours(file.name)) continue;
      if (file.name.size() > kDigestLength &&
          now - file.used_at > kSecondsUntilATemporaryIsAbandoned) {
        folder->remove(file.name);
      } else {
        files.emplace_back(folders.size(), std::move(file));
      }
    }
    folders.push_back(std::move(*folder));
  }
  std::ranges::sort(files, std::greater<>(), [](const auto& file) { return file.second.used_at; });
  for (const auto& [folder, file] : files) {
    bytes -= file.bytes;
    if (bytes < 0) folders[folder].remove(file.name);
  }
}

void keep(const Entry& entry, const std::string& file) {
  const int64_t share = state().limit / kSharesOfLimit;
  const int64_t bytes = std::ssize(file) + kLeastBytesOfAFile;
  if (bytes > state().limit - share) return;
  int64_t& unlisted = state().unlisted_bytes.try_emplace(root_path(), share).first->second;
  unlisted += bytes;
  if (unlisted > share) {
    shrink_to(state().limit - share - bytes);
    unlisted = 0;
  }
  entry.write(file);
}

bool is_on() { return state().settings.is_on && state().limit > 0; }

}  // namespace

std::optional<std::string> load(Namespace space, const std::string& key) {
  const Entry entry(space, key);
  const std::lock_guard lock(state().mutex);
  auto file = entry.read_in(state().supplied);
  if (const auto& bundle = state().bundled; bundle && !file) file = entry.read_in(*bundle);
  if (file) {
    entry.add_to_bundle(*file);
    return entry.value_in(*file);
  }
  if (!is_on()) return std::nullopt;
  file = entry.read();
  if (!file) {
    file = entry.read_imported();
    if (!file) return std::nullopt;
    keep(entry, *file);
  }
  entry.add_to_bundle(*file);
  entry.announce(*file);
  return entry.value_in(*file);
}

void store(Namespace space, const std::string& key, const std::string& value) {
  const Entry entry(space, key);
  std::string file = entry.sealed(value);
  const std::lock_guard lock(state().mutex);
  entry.add_to_bundle(file);
  if (!is_on()) return;
  keep(entry, file);
  entry.announce(std::move(file));
}

void configure(Settings settings) {
  const std::lock_guard lock(state().mutex);
  state().settings = std::move(settings);
  state().limit = limit_in_bytes();
}

Contents contents() {
  const std::lock_guard lock(state().mutex);
  Contents found{root_path(), state().limit, {}};
  for (const char* name : kNamespaces) {
    Contents::NamespaceUsage& space = found.namespaces.emplace_back(Contents::NamespaceUsage{name});
    const auto folder = open_below(found.folder, name, {});
    for (const auto& file : folder ? folder->files() : std::vector<PrivateFolder::File>()) {
      if (!is_ours(file.name)) continue;
      ++space.entries;
      space.bytes += file.bytes;
    }
  }
  return found;
}

void clear() {
  const std::lock_guard lock(state().mutex);
  shrink_to(-1);
}

void start_bundle() {
  const std::lock_guard lock(state().mutex);
  state().bundled.emplace();
}

std::vector<Artifact> finish_bundle() {
  const std::lock_guard lock(state().mutex);
  std::vector<Artifact> entries;
  for (auto& [name, file] : std::exchange(state().bundled, {}).value_or(Bundle()))
    entries.push_back({name, std::move(file)});
  return entries;
}

bool is_bundling() {
  const std::lock_guard lock(state().mutex);
  return state().bundled.has_value();
}

void supply(std::vector<Artifact> bundle) {
  const std::lock_guard lock(state().mutex);
  for (Artifact& entry : bundle) state().supplied[entry.name] = std::move(entry.contents);
}

bool is_supplied(Namespace space, const std::string& key) {
  const Entry entry(space, key);
  const std::lock_guard lock(state().mutex);
  return entry.read_in(state().supplied).has_value();
}

bool has_events() { return state().has_events; }

Events take_events() {
  const std::lock_guard lock(state().mutex);
  state().has_events = false;
  return std::exchange(state().events, {});
}

}  // namespace fw::disk_cache
