#include "runtime/system_compiler.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <sstream>
#include <system_error>

#include "support/containers.h"
#include "support/files.h"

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

// The exit status, or nothing if there is no such program.
std::optional<int> run_program(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT || error == EACCES || error == ENOTDIR) return std::nullopt;
  if (error != 0) fail("cannot start ", command[0], ": ", std::generic_category().message(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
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

SharedLibrary compile_and_load(const std::string& source, const std::vector<std::string>& flags) {
  const TemporaryFolder folder;
  // A folder's name can come again, and the loader would then return what it loaded before.
  static std::atomic<int64_t> libraries = 0;
  const std::string output = folder / cat("kernel", libraries++, ".so");
  const auto commands = candidate_commands();
  for (const auto& command : commands) {
    const auto status = compile(command, flags, source, folder, output);
    if (!status) continue;
    std::string reason;
    if (*status == 0) {
      if (auto library = SharedLibrary::open(output, reason)) return *library;
      fail("cannot load a compiled kernel: ", reason,
           ". If the folder forbids running programs, set TMPDIR to another.");
    }
    reason = read_file(folder / "log").substr(0, 4000);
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
