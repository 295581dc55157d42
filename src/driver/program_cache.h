#pragma once

#include "ir/program.h"

// Scheduled programs in the disk cache. A key must cover all that decided the schedule.
namespace fw {

std::optional<Program> recall_program(const std::string& key);
// Keeps it only if its text gives back the very same program, and says whether it does.
bool remember_program(const std::string& key, const Program& program);

}  // namespace fw
