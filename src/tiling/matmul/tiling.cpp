#include "tiling/matmul/tiling.h"

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// So many elements after each line keep a warp's accesses on different banks.
constexpr int kPaddingElements = 8;
// The prelude's Pipeline aligns its stages, and has its mbarriers behind them.
constexpr int kPipelineOverheadBytes = 1024 + 256;

}  // namespace

MatmulSharedMemory MatmulSharedMemory::of(const Loop& loop, const Matmul& matmul,
                                          const std::array<OperandStack, 2>& sides,
                                          const MatmulShape& shape) {
  MatmulSharedMemory memory{
      {shape.tile_m * count(matmul.left), shape.tile_n * count(matmul.right)}};
  const auto lines = memory.lines;
  if (shape.rounds_tile) memory.result_type = loop.ops[matmul.rounded[0]].dtype;
  if (matmul.has_ragged_rows)
    memory.table_bytes =
        static_cast<int>(2 * sizeof(int) * (loop.points(matmul.group_axes())->hint + 2));
  memory.result_pitch = lines[1] + kPaddingElements;
  if (shape.splits == 1)
    memory.result_bytes = lines[0] * memory.result_pitch * size_of(memory.result_type);
  if (shape.is_streamed()) {
    memory.result_bytes *= shape.warps_k;
    if (!shape.keeps_left) return memory;
    // Eight lanes read 64 bytes from each of two rows, which so lie on different banks.
    const int64_t depth = loop.points(loop.dot_axes())->hint;
    memory.pitches[0] = static_cast<int>(ceil_quotient(depth, 128) * 128 + 32);
    memory.side_bytes[0] =
        static_cast<int>(2 * loop.points(set_of(matmul.m_axes))->hint) * memory.pitches[0];
    return memory;
  }
  const int size = size_of(loop.ops[matmul.left[0]].dtype);
  for (const int i : {0, 1}) {
    const bool is_k_major = sides[i].is_k_major;
    memory.pitches[i] = is_k_major ? shape.tile_k : lines[i];
    // Long lines lose little room to padding, which needs no arithmetic.
    memory.is_swizzled[i] = !shape.is_warp_specialized && is_k_major && are_copied(sides) &&
                            shape.tile_k * size <= kSwizzledLineBytes;
    if (!shape.is_warp_specialized && !memory.is_swizzled[i])
      memory.pitches[i] += is_k_major ? kCopiedBytes / size : kPaddingElements;
    memory.side_bytes[i] = (is_k_major ? lines[i] : shape.tile_k) * memory.pitches[i] * size;
  }
  return memory;
}

// In a multistage kernel the result takes the place of the stages.
int64_t MatmulSharedMemory::bytes(const MatmulShape& shape) const {
  if (shape.is_streamed()) return stage_bytes() + result_bytes;
  const int stages = shape.stages * stage_bytes();
  return table_bytes + (shape.is_warp_specialized ? kPipelineOverheadBytes + stages + result_bytes
                                                  : std::max(stages, result_bytes));
}

}  // namespace fw
