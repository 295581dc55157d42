#include "tiling/matmul/operands.h"

#include "support/containers.h"
#include "tiling/analysis/passes.h"

namespace fw {
namespace {

// Gives the stride of the axes as one, if they have one.
std::optional<Expr> joint_stride(const Loop& loop, const Op& load, const std::vector<int>& axes) {
  if (axes.empty() || (indirect_axes(loop, load) & set_of(axes)) != 0) return std::nullopt;
  const auto innermost = stride_along(load.index, axes.back());
  Expr expected = innermost.value_or(0);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (stride_along(load.index, *axis) != expected) return std::nullopt;
    expected *= loop.extents[*axis];
  }
  return innermost;
}

bool runs_along(const Loop& loop, const Op* load, const std::vector<int>& axes) {
  return load != nullptr && !axes.empty() && joint_stride(loop, *load, {axes.back()}) == 1;
}

Expr without_axes(const Loop& loop, Expr index, AxisSet dropped) {
  std::vector<Expr> point = loop.axes();
  for (const int axis : axes_in(dropped)) point[axis] = 0;
  return substitute_axes(index, point);
}

// A launch must not find it empty, nor too long for TMA's coordinates.
bool suits_tma(Expr size) { return is_less(0, size) && size->range.high < INT32_MAX; }

Operand operand_for(const Loop& loop, ValueId value, const std::vector<int>& inner,
                    const std::vector<int>& outer, const std::vector<Buffer>& buffers) {
  const Op& op = loop.ops[value];
  const int vector_width = kCopiedBytes / size_of(op.dtype);
  const Op* largest = largest_load_for(loop, value);
  const bool widens_bytes =
      runs_along(loop, largest, inner) && size_of(largest->dtype) == 1 && !is_fp8(op.dtype);
  Operand operand{value, widens_bytes ? 2 * vector_width : vector_width};
  if (largest != &op || op.mask != kNone || !buffers[op.buffer].aligned ||
      !runs_along(loop, &op, inner))
    return operand;

  const bool is_one_run = joint_stride(loop, op, inner) == 1;
  const AxisSet run = is_one_run ? set_of(inner) : axis_bit(inner.back());
  operand.is_copied = is_multiple(without_axes(loop, op.index, run), vector_width) &&
                      (is_one_run || is_multiple(loop.points(run), vector_width));
  const auto pitch = joint_stride(loop, op, outer);
  const Expr start = without_axes(loop, op.index, set_of(inner) | set_of(outer));
  if (operand.is_copied && is_one_run && pitch && is_nonnegative(start) &&
      suits_tma(floor_div(start, vector_width) + 1) && suits_tma(*pitch) &&
      suits_tma(loop.points(run)) && suits_tma(loop.points(set_of(outer))))
    operand.matrix = {start, *pitch};
  return operand;
}

OperandStack stack_for(const Loop& loop, const std::vector<ValueId>& values,
                       const std::vector<int>& axes, const std::vector<int>& depth,
                       std::optional<bool> is_k_major, const std::vector<Buffer>& buffers) {
  const Op* model = largest_load_for(loop, values[0]);
  OperandStack side{
      {},
      axes,
      is_k_major.value_or(runs_along(loop, model, depth) || !runs_along(loop, model, axes))};
  for (const ValueId value : values) {
    side.operands.push_back(side.is_k_major ? operand_for(loop, value, depth, axes, buffers)
                                            : operand_for(loop, value, axes, depth, buffers));
  }
  return side;
}

}  // namespace

std::array<OperandStack, 2> operand_stacks_of(const Loop& loop, const Matmul& matmul,
                                              const std::vector<Buffer>& buffers) {
  // A group may start anywhere, so no vector lies along the side that groups divide.
  std::array<std::optional<bool>, 2> is_k_major;
  if (matmul.has_ragged_rows) is_k_major[0] = true;
  if (matmul.has_ragged_depth()) is_k_major = {false, false};
  std::array sides = {
      stack_for(loop, matmul.left, matmul.m_axes, matmul.k_axes, is_k_major[0], buffers),
      stack_for(loop, matmul.right, matmul.n_axes, matmul.k_axes, is_k_major[1], buffers)};
  if (!matmul.has_ragged_depth()) return sides;
  // TMA takes the start of a group as a coordinate too.
  const Expr depth = loop.points(set_of(matmul.k_axes));
  for (OperandStack& side : sides) {
    for (Operand& operand : side.operands) {
      if (operand.matrix &&
          !suits_tma(floor_div(operand.matrix->start + depth * operand.matrix->pitch,
                               operand.vector_width) +
                     1))
        operand.matrix.reset();
    }
  }
  return sides;
}

}  // namespace fw
