#pragma once

#include "runtime/executable.h"

namespace fw {

// Runs the program. It owns the inputs, so that each is released at its last use. Several threads
// may run one executable at a time.
std::vector<Ref> execute(const Executable& executable, Host& host, std::vector<Ref> inputs);

}  // namespace fw
