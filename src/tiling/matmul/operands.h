#pragma once

#include "ir/program.h"
#include "tiling/matmul/analysis.h"
#include "tiling/target.h"

// How the operands of a matmul reach shared memory.
namespace fw {

// TMA and wgmma work on lines of this length.
inline constexpr int kSwizzledLineBytes = 128;
inline constexpr int kCopiedBytes = 16;

struct Operand {
  // Element (line, i) lies at start + line * pitch + i. `start` varies along the batch alone.
  struct Matrix {
    Expr start;
    Expr pitch;
  };

  ValueId value;
  int vector_width;
  // It is a load of aligned vectors, which need not pass through registers.
  bool is_copied = false;
  std::optional<Matrix> matrix = {};  // It is set if TMA can fetch the operand.
};

// The left operands, or the right ones.
struct OperandStack {
  std::vector<Operand> operands;
  std::vector<int> axes;  // These make up M, or N.
  bool is_k_major;        // Otherwise it is contiguous along `axes`.

  [[nodiscard]] bool has_matrices() const {
    return std::ranges::all_of(operands, [](const Operand& f) { return f.matrix.has_value(); });
  }
};

std::array<OperandStack, 2> operand_stacks_of(const Loop& loop, const Matmul& matmul,
                                              const std::vector<Buffer>& buffers);

// Tells whether no operand has to pass through registers.
inline bool are_copied(const std::array<OperandStack, 2>& sides) {
  return std::ranges::all_of(sides, [](const OperandStack& side) {
    return std::ranges::all_of(side.operands, &Operand::is_copied);
  });
}

}  // namespace fw
