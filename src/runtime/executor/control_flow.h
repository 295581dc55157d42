#pragma once

#include "runtime/executor/executable.h"

namespace fw {

// Runs a call that has bodies. arguments[i] holds the items of its argument i.
std::vector<Ref> run_control_flow(const Call& call, std::span<const Executable> bodies, Host& host,
                                  std::vector<std::vector<Ref>> arguments);

}  // namespace fw
