#include "jit/timing_cache.h"

#include <cmath>
#include <mutex>
#include <unordered_map>

#include "support/disk_cache.h"
#include "support/text.h"

namespace fw {
namespace {

struct Times {
  std::mutex mutex;
  std::unordered_map<std::string, double> known;
};

Times& times() {
  static Times all;
  return all;
}

}  // namespace

std::optional<double> recall_time(const std::string& what) {
  const std::lock_guard lock(times().mutex);
  if (const auto found = times().known.find(what);
      found != times().known.end() && !disk_cache::is_bundling())
    return found->second;
  const auto stored = disk_cache::load(disk_cache::Namespace::Times, what);
  if (!stored) return std::nullopt;
  return times().known[what] = static_cast<double>(std::stoll(*stored));
}

void remember_time(const std::string& what, double nanoseconds) {
  const std::lock_guard lock(times().mutex);
  times().known[what] = std::ceil(nanoseconds);
  disk_cache::store(disk_cache::Namespace::Times, what, cat(std::llround(std::ceil(nanoseconds))));
}

}  // namespace fw
