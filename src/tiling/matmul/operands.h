#pragma once

#include "tiling/matmul/analysis.h"
#include "tiling/plan.h"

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

// Pitches count elements.
struct MatmulSharedMemory {
  MatmulSharedMemory(const Loop& loop, const Matmul& matmul,
                     const std::array<OperandStack, 2>& sides, const MatmulTiling& shape,
                     bool has_result);
  [[nodiscard]] int stage_bytes() const { return side_bytes[0] + side_bytes[1]; }
  [[nodiscard]] int64_t bytes(const MatmulTiling& shape) const;

  std::array<int, 2> lines = {};  // The rows and the columns of all dots' tiles together.
  std::array<int, 2> pitches = {};
  std::array<int, 2> side_bytes = {};
  DType result_type;
  int result_pitch;
  int result_bytes;
};

}  // namespace fw
