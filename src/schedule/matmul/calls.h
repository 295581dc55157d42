#pragma once

#include "ir/program.h"

namespace fw {

// A call of mm, addmm, bmm or baddbmm: result = alpha * left @ right + beta * addend.
struct MatmulCall {
  // Nothing for another call, or if a scale is not known now.
  static std::optional<MatmulCall> of(const Node& node);

  // The same work. With one row or one column, it is a plain sum.
  [[nodiscard]] Loop as_loop(const std::vector<Buffer>& buffers) const;

  View left;
  View right;
  View result;
  std::optional<View> addend = {};
  double alpha = 1;
  double beta = 1;
};

}  // namespace fw
