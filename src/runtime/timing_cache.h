#pragma once

#include <optional>
#include <string>

// Measured times, in memory and under FUSEWIRE_CACHE_DIR. Any thread may call these. A file that
// cannot be read or written is no error: it only costs another measurement.
namespace fw {

std::optional<double> recall_time(const std::string& what);
void remember_time(const std::string& what, double nanoseconds);

}  // namespace fw
