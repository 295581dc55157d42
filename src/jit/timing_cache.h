#pragma once

#include <optional>
#include <string>

// Measured times, in memory and in the disk cache. Any thread may call these.
namespace fw {

std::optional<double> recall_time(const std::string& what);
void remember_time(const std::string& what, double nanoseconds);

}  // namespace fw
