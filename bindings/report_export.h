#pragma once

#include <nanobind/nanobind.h>

#include "driver/compile.h"

namespace fw {

// Gives one entry of report.to_dict()["graphs"].
nanobind::dict export_report(const Compilation& compilation);

}  // namespace fw
