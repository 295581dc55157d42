#pragma once

#include "ir/program.h"

// These print the text IR. It is internal: parser.h reads only what this version prints.
namespace fw {

std::string to_text(const Loop& loop);
std::string to_text(const Program& program);
// Gives a text such as "f32[4, s0]".
std::string type_text(DType dtype, const Layout& layout);
std::string device_name(DeviceId device);

}  // namespace fw
