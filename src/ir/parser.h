#pragma once

#include <string_view>

#include "ir/program.h"

namespace fw {

// Reads what printer.h writes. Throws Error with the line and column of the first fault in the
// syntax; verifier.h checks the meaning.
Program parse_program(std::string_view text);
// Parses and verifies a user's text. A fault in the meaning is an Error too.
Program read_program(std::string_view text);

}  // namespace fw
