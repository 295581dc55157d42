#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fw {

// The exit status, or nothing if there is no such program. No shell sees the command. What it
// prints goes to the file `log`. If the Watch stops us, it is killed with all that it has started.
std::optional<int> run_program(std::vector<std::string> command, const std::string& log);

// The file that `name` would run, if any.
std::optional<std::string> find_program(const std::string& name);

}  // namespace fw
