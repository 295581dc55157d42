#pragma once

#include "codegen/generated.h"

namespace fw {

Generated generate_cpu(const Kernel& kernel, const Plan& plan, const Target& target);

// A whole translation unit.
std::string cpu_source(const Generated& code);

}  // namespace fw
