#pragma once

#include <chrono>

#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/cancellation.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {

struct Stage {
  std::string name;
  double seconds = 0;
};

// The program after one pass.
struct Printed {
  std::string stage;
  std::string pass;
  std::string text;
};

// Runs the stages: times them, verifies their results, and says where a fault arose.
class Trace {
 public:
  explicit Trace(bool keep_text) : keep_text_(keep_text) {}

  template <class Pass>
  auto stage(std::string_view name, const Program* input, Pass pass) {
    Cancellation::poll();
    set_activity(cat("stage ", name));
    const auto start = std::chrono::steady_clock::now();
    try {
      auto result = pass();
      stages.push_back({std::string(name), 0});
      if constexpr (std::is_same_v<decltype(result), Program>) verify(result);
      stages.back().seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      return result;
    } catch (const InternalError& error) {
      bug("Fusewire has a fault in its stage '", name, "': ", error.what(),
          input != nullptr ? save(*input) : "");
    }
  }

  // Verifies and prints the program, if text was asked for.
  void after_pass(std::string_view stage, std::string_view pass, const Program& program) {
    if (!keep_text_) return;
    try {
      verify(program);
    } catch (const InternalError& error) {
      bug("after its pass '", pass, "', ", error.what());
    }
    printed.push_back({std::string(stage), std::string(pass), to_text(program)});
  }

  std::vector<Stage> stages;
  std::vector<Printed> printed;

 private:
  static std::string save(const Program& program) {
    TemporaryFolder folder;
    write_file(folder / "program.fw", to_text(program));
    folder.keep();
    return cat("\nPlease report it with the program that the stage was given: ",
               folder / "program.fw");
  }

  bool keep_text_;
};

}  // namespace fw
