#pragma once

#include "ir/program.h"
#include "tiling/matmul/analysis.h"

// How the factors of a product reach shared memory, and how they and the result lie there.
namespace fw {

// The copy engine and the warp groups work on lines of this length.
inline constexpr int kSwizzledLineBytes = 128;
inline constexpr int kSectorBytes = 32;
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
  std::optional<Matrix> matrix = {};  // Set if the copy engine can fetch it.
};

// The left factors, or the right ones.
struct OperandStack {
  std::vector<Operand> operands;
  std::vector<int> axes;  // The product's rows, or its columns.
  bool is_k_major;        // Else neighbours in memory are neighbours along `axes`.

  [[nodiscard]] bool has_matrices() const {
    return std::ranges::all_of(operands, [](const Operand& f) { return f.matrix.has_value(); });
  }
};

std::array<OperandStack, 2> operand_stacks_of(const Loop& loop, const Matmul& matmul,
                                              const std::vector<Buffer>& buffers);

}  // namespace fw
