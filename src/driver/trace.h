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
  std::string text;  // The program after it, if that was asked for.
};

// Runs the stages: times them, verifies their results, and says where a fault arose.
class Trace {
 public:
  explicit Trace(bool keep_text) : keep_text_(keep_text) {}

  template <class Pass>
  auto stage(const std::string& name, const Program* input, Pass pass) {
    Cancellation::poll();
    set_activity(cat("stage ", name));
    const auto start = std::chrono::steady_clock::now();
    try {
      auto result = pass();
      stages.push_back({name, 0, ""});
      if constexpr (std::is_same_v<decltype(result), Program>) {
        verify(result);
        if (keep_text_) stages.back().text = to_text(result);
      }
      stages.back().seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      return result;
    } catch (const InternalError& error) {
      bug("Fusewire has a fault in its stage '", name, "': ", error.what(),
          input != nullptr ? save(*input) : "");
    }
  }

  std::vector<Stage> stages;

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
