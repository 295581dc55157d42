#pragma once

#include "ir/program.h"

// Scheduled programs in the disk cache. A key must cover all that decided the schedule.
namespace fw {

std::optional<Program> recall_program(const std::string& key);
// Stores the program only if its text parses back to the very same one, and tells whether it did.
bool remember_program(const std::string& key, const Program& program);

}  // namespace fw
