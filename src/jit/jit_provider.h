// Gives the runtime its kernels: specialises, plans, generates and compiles them.
#pragma once

#include "jit/platform.h"
#include "runtime/provider.h"

namespace fw {

// Says whether close plans are timed, and if so whether they must all sum in one order.
enum class Tuning : uint8_t { Off, SameBits, Any };

std::shared_ptr<KernelProvider> make_jit_provider(Platforms platforms, Tuning tuning);

}  // namespace fw
