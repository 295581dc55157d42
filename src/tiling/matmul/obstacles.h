#pragma once

#include <string_view>

#include "ir/convolution.h"
#include "ir/gemm.h"
#include "tiling/target.h"

namespace fw {

// These say why no kernel can be generated for it. The text is empty if one can.
std::string_view obstacle_to(const Gemm& gemm, const std::vector<Buffer>& buffers,
                             const Target& gpu);
std::string_view obstacle_to(const Convolution& convolution, const std::vector<Buffer>& buffers,
                             const Target& gpu);

}  // namespace fw
