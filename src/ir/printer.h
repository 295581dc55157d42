#pragma once

#include "ir/program.h"

// The text IR. It is internal: parser.h reads back what this version prints, and no other.
namespace fw {

std::string to_text(const Loop& loop);
std::string to_text(const Program& program);
// As in "f32[4, s0]".
std::string type_text(DType dtype, const Layout& layout);
std::string device_name(DeviceId device);

}  // namespace fw
