#include "runtime/timing_cache.h"

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <unordered_map>

#include "support/files.h"
#include "support/hash.h"
#include "support/text.h"

namespace fw {
namespace {

namespace fs = std::filesystem;

struct Times {
  std::mutex mutex;
  std::unordered_map<std::string, double> known;
};

Times& times() {
  static Times all;
  return all;
}

// Empty if the user has no home.
fs::path file_for(const std::string& what) {
  for (const auto& [variable, below] : {std::pair("FUSEWIRE_CACHE_DIR", ""),
                                        {"XDG_CACHE_HOME", "fusewire"},
                                        {"HOME", ".cache/fusewire"}}) {
    const char* folder = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): none is set here.
    if (folder != nullptr && *folder != 0)
      return fs::path(folder) / below / "times" / cat(hash_text(what));
  }
  return {};
}

}  // namespace

// A file holds the time, and then what was timed.
std::optional<double> recall_time(const std::string& what) {
  const std::lock_guard lock(times().mutex);
  if (const auto found = times().known.find(what); found != times().known.end())
    return found->second;
  const std::string stored = read_file(file_for(what));
  char* rest = nullptr;
  const auto nanoseconds = static_cast<double>(std::strtoll(stored.c_str(), &rest, 10));
  if (nanoseconds <= 0 || rest != "\n" + what) return std::nullopt;
  return times().known[what] = nanoseconds;
}

void remember_time(const std::string& what, double nanoseconds) {
  const std::lock_guard lock(times().mutex);
  times().known[what] = std::ceil(nanoseconds);
  const fs::path file = file_for(what);
  if (file.empty()) return;
  std::error_code ignored;
  const fs::path root = file.parent_path().parent_path();
  if (fs::create_directories(root, ignored)) fs::permissions(root, fs::perms::owner_all, ignored);
  fs::create_directory(file.parent_path(), ignored);
  const fs::path draft = cat(file.string(), ".", getpid());
  std::ofstream(draft) << std::llround(std::ceil(nanoseconds)) << '\n' << what;
  fs::rename(draft, file, ignored);
}

}  // namespace fw
