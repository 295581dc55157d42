#pragma once

#include "runtime/executor/frame.h"

namespace fw {

// Runs the program. It owns the inputs, so that each is released at its last use. Several threads
// may run one executable at a time.
std::vector<Ref> execute(const Executable& executable, Host& host, std::vector<Ref> inputs);

// These make frames that run instructions one by one, unchecked. The second takes the inputs.
std::unique_ptr<Frame> empty_frame(const Executable& executable, Host& host);
std::unique_ptr<Frame> start_frame(const Executable& executable, Host& host,
                                   std::vector<Ref> inputs);

}  // namespace fw
