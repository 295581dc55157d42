#pragma once

#include "runtime/checks/comparison.h"
#include "runtime/executor/executable.h"

namespace fw {

// Reduces the loop to the first operation that still differs from the interpreter, and saves that
// as a program with its inputs. Returns a sentence that says where, and how to run it.
std::string save_reproducer(const Executable& executable, const Difference& difference,
                            const Comparison& comparison, const Frame& frame, Host& host);

}  // namespace fw
