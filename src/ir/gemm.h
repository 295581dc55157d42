#pragma once

#include "ir/program.h"

namespace fw {

// A matmul call that has a form as a loop: result = alpha * left @ right + beta * addend.
struct Gemm {
  // Gives nothing for any other call, or if alpha or beta is not known at compile time.
  static std::optional<Gemm> of(const Call* call);
  // Gives a grouped or a scaled matmul too.
  static std::optional<Gemm> of_any_kind(const Call* call);

  [[nodiscard]] bool is_plain() const { return !ends && scales.empty(); }
  // Tells whether each group has some of the rows, and a right operand of its own. The groups of
  // any other grouped matmul have a part of K, and a result of their own.
  [[nodiscard]] bool has_ragged_rows() const { return ends && right.rank() == 3; }

  // Gives the same work as a loop. On a CPU, or with M or N of 1, it has a Reduce in place of a
  // Dot.
  [[nodiscard]] Loop as_loop(const std::vector<Buffer>& buffers) const;
  // Gives that loop before it is made canonical: its axes are the result's, and then K.
  [[nodiscard]] Loop as_plain_loop(const std::vector<Buffer>& buffers) const;

  View left;
  View right;
  View result;
  std::optional<View> addend = {};
  std::optional<View> ends = {};  // A grouped matmul has the end of each group here.
  std::vector<View> scales = {};  // They multiply the sum of FP8 products, as alpha does.
  bool sums_roughly = false;
  double alpha = 1;
  double beta = 1;
  bool allows_tf32 = false;
};

}  // namespace fw
