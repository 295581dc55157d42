#pragma once

#include "ir/program.h"

namespace fw {

// A matmul call that has a form as a loop: result = alpha * left @ right + beta * addend.
struct Gemm {
  // Gives nothing for any other call, or if alpha or beta is not known at compile time.
  static std::optional<Gemm> of(const Call* call);

  // Gives the same work as a loop. On a CPU, or with M or N of 1, it has a Reduce in place of a
  // Dot.
  [[nodiscard]] Loop as_loop(const std::vector<Buffer>& buffers) const;
  // Gives that loop before it is made canonical: its axes are the result's, and then K.
  [[nodiscard]] Loop as_plain_loop(const std::vector<Buffer>& buffers) const;

  View left;
  View right;
  View result;
  std::optional<View> addend = {};
  double alpha = 1;
  double beta = 1;
  bool allows_tf32 = false;
};

}  // namespace fw
