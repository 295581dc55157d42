#pragma once

#include "codegen/generated.h"

namespace fw {

Generated generate_cpu(const Kernel& kernel, const Plan& plan, const Target& target);

// Gives a whole translation unit, with the preludes.
std::string cpu_source(const Generated& code);

}  // namespace fw
