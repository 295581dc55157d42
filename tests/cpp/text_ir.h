#pragma once

#include <gtest/gtest.h>

#include "driver/passes.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/error.h"

namespace fw {

inline Program parse_and_verify(std::string_view text) {
  Program program = parse_program(text);
  verify(program);
  return program;
}

// Gives equal results for texts that differ only in layout and in how they spell expressions.
inline std::string normalized(std::string_view text) { return to_text(parse_and_verify(text)); }

// Gives the message that `action` throws as a `Thrown`.
template <class Thrown, class Action>
std::string message_of(Action action) {
  try {
    action();
  } catch (const Thrown& thrown) {
    return thrown.what();
  }
  return "nothing was thrown";
}

inline testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

// Runs the stages from `first_stage` on, and verifies the program after each pass.
inline Program scheduled(Program program, std::string_view first_stage,
                         const Communication& communication = {}) {
  PassSettings settings{.fusion = {{Target::cpu(2, 64), Target::h100()}}};
  settings.options.communication = communication;
  Trace trace(true);
  UserFusion spliced;
  return run_passes(std::move(program), first_stage, settings, trace, spliced);
}

}  // namespace fw
