#pragma once

#include "ir/program.h"

namespace fw {

// A matmul call that has a form as a loop: result = alpha * left @ right + beta * addend.
struct Gemm {
  // Nothing for another call, or if a scale is not known now.
  static std::optional<Gemm> of(const Call* call);

  // The same work. With one row or one column, it is a plain sum.
  [[nodiscard]] Loop as_loop(const std::vector<Buffer>& buffers) const;

  View left;
  View right;
  View result;
  std::optional<View> addend = {};
  double alpha = 1;
  double beta = 1;
  bool allows_tf32 = false;
};

}  // namespace fw
