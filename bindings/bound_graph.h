#pragma once

#include <nanobind/nanobind.h>

namespace fw {

// Adds the classes through which Python runs a compilation: whole, or routine by routine.
void bind_execution(nanobind::module_& module);

}  // namespace fw
