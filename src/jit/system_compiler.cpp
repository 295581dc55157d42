#include "jit/system_compiler.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/child_process.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace fw {
namespace {

constexpr std::string_view kAdvice =
    "Fusewire needs GCC 12 or Clang 14, or later, to build CPU kernels. Install one (on Debian and "
    "Ubuntu: apt install g++), or set CXX to the one to use.";

// $CXX may hold several words, as in "ccache g++". No shell ever sees them.
std::vector<std::vector<std::string>> candidate_commands() {
  const char* chosen = std::getenv("CXX");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream words(chosen != nullptr ? chosen : "");
  std::vector<std::string> command;
  for (std::string word; words >> word;) command.push_back(word);
  if (!command.empty()) return {command};
  return {{"g++"}, {"clang++"}, {"c++"}};
}

// Uses the file's size and first bytes, which are the same on every machine that has this build.
std::string identity_of_program(const std::string& file) {
  constexpr size_t kBytesToRead = 2 << 20;
  std::string start(kBytesToRead, '\0');
  std::ifstream stream(file, std::ios::binary);
  stream.read(start.data(), kBytesToRead);
  start.resize(stream.gcount());
  std::error_code ignored;
  return cat(std::filesystem::file_size(file, ignored), " ", digest_of(start));
}

std::string features_of_processor() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return digest_of(line);
  }
  return "";
}

std::optional<int> compile(std::vector<std::string> command, const std::vector<std::string>& flags,
                           const std::string& source, const TemporaryFolder& folder,
                           const std::string& output) {
  write_file(folder / "kernel.cpp", source);
  extend(command,
         {"-std=c++20", "-shared", "-fPIC", "-pipe", "-w", folder / "kernel.cpp", "-o", output});
  extend(command, flags);
  return run_program(command, folder / "log");
}

}  // namespace

const std::string& processor_identity() {
  static const std::string processor = features_of_processor();
  return processor;
}

std::string compiler_identity() {
  for (const auto& command : candidate_commands()) {
    if (!find_program(command[0])) continue;
    return join(command, " ", [](const std::string& word) {
      const auto program = find_program(word);
      return program ? identity_of_program(*program) : word;
    });
  }
  return "";
}

std::string compile_library(const std::string& source, const std::vector<std::string>& flags) {
  const TemporaryFolder folder;
  const std::string output = folder / "kernel.so";
  const auto commands = candidate_commands();
  for (const auto& command : commands) {
    const auto status = compile(command, flags, source, folder, output);
    if (!status) continue;
    if (*status == 0) return read_file(output);
    const std::string reason = read_file(folder / "log").substr(0, 4000);
    const std::string probe =
        "typedef float V __attribute__((vector_size(16)));\n"
        "V f(V x) { return __builtin_shufflevector(x, x, 1, 0, 3, 2); }\n";
    if (compile(command, flags, probe, folder, output) != 0) {
      fail(join(command, " "), " cannot compile a kernel. ", kAdvice, " It said:\n",
           read_file(folder / "log").substr(0, 1000));
    }
    bug(command[0], " rejected a generated kernel:\n", reason);
  }
  fail("no C++ compiler was found (tried ",
       join(commands, ", ", [](const auto& c) { return c[0]; }), "). ", kAdvice);
}

}  // namespace fw
