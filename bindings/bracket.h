#pragma once

#include <nanobind/nanobind.h>

namespace fw {

void bind_bracket(nanobind::module_& module);

}  // namespace fw
