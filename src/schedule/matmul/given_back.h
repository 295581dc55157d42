#pragma once

#include "ir/program.h"

// Mends the calls that were loops for a while, and then went back to the library.
namespace fw {

// A call may take a tensor only for its shape. Its loop did not, so nothing may have computed that.
void supply_unread_arguments(Program& program);

// Makes one call of the two gradients of a convolution, which costs the host less.
void rejoin_gradients(Program& program);

}  // namespace fw
