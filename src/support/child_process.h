#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fw {

// Runs a program with no shell, and gives its exit status, or nothing if it does not exist. Its
// output goes to the file `log`. A Cancellation kills it, with all that it has started.
std::optional<int> run_program(std::vector<std::string> command, const std::string& log);

// Finds the file that `name` would run, if any.
std::optional<std::string> find_program(const std::string& name);

}  // namespace fw
