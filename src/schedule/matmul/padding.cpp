#include "schedule/matmul/padding.h"

#include "ir/canonical.h"
#include "ir/gemm.h"
#include "ir/rewrite.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/matmul/operands.h"
#include "tiling/plan.h"

namespace fw {
namespace {

// Below this the gaps would take much room, or the matmul little time.
constexpr int64_t kShortestRow = 32;
constexpr int64_t kFewestElements = 1 << 16;
// Long rows start on a cache line, and others on a sector.
constexpr int64_t kLongRow = 256;

struct Padding {
  [[nodiscard]] Expr moved(Expr index) const { return index + floor_div(index, row) * gap; }

  [[nodiscard]] std::optional<View> moved(const View& view) const {
    return view_at(buffer, view.sizes, moved(view.index()));
  }

  // An axis that runs over several rows is split.
  [[nodiscard]] std::optional<Loop> moved(const Loop& loop) const {
    Loop padded = canonical(rewritten(loop, [&](ValueId, Op& op) {
      if (op.is_access() && op.buffer == buffer) op.index = moved(op.index);
      return std::nullopt;
    }));
    const auto is_irregular = [&](const Op& op) {
      return op.buffer == buffer &&
             (op.in_bits || (op.index->has_division && !op.index->has_indirect));
    };
    if (std::ranges::any_of(padded.ops, is_irregular) || !has_tiling(padded)) return std::nullopt;
    return padded;
  }

  BufferId buffer;
  Expr row;
  int gap;
};

Expr padded(Expr row, DType type) {
  const int unit = (row->hint >= kLongRow ? kSwizzledLineBytes : kSectorBytes) / size_of(type);
  return ceil_div(row, unit) * unit;
}

int inner_dim_of(const View& matrix) {
  return matrix.rank() - (matrix.strides.back() != 1 && matrix.strides.end()[-2] == 1 ? 2 : 1);
}

std::optional<Padding> padding_for(const View& matrix, const Buffer& buffer) {
  const int inner = inner_dim_of(matrix);
  const int64_t row = matrix.sizes[inner].constant().value_or(0);
  const int size = size_of(buffer.dtype);
  if (matrix.strides[inner] != 1 || row < kShortestRow || row * size % kCopiedBytes == 0 ||
      buffer.layout.numel()->hint < kFewestElements || !buffer.layout.is_dense() ||
      buffer.layout.rank() < 2 || buffer.layout.sizes[buffer.layout.order().back()] != row)
    return std::nullopt;
  return Padding{matrix.buffer, row, static_cast<int>((padded(row, buffer.dtype) - row)->hint)};
}

class Padder {
 public:
  Padder(Program& program, const std::vector<int>& positions, int visible_outputs)
      : program_(program),
        positions_(positions),
        visible_outputs_(visible_outputs),
        is_fixed_(program.tied_buffers()),
        users_(program.buffers.size()) {
    std::vector visible(program.outputs.begin(), program.outputs.begin() + visible_outputs);
    for (const auto* arguments : {&program.inputs, &visible}) {
      for (const BufferId id : buffers_in(*arguments)) is_fixed_[id] = true;
    }
    for (int position = 0; position < count(program.nodes); ++position) {
      for (const BufferId id : program.reads(program.nodes[position]))
        users_[id].push_back(position);
      for (const BufferId id : program.nodes[position].writes()) users_[id].push_back(position);
    }
  }

  void try_padding(const View& matrix) {
    Buffer& buffer = program_.buffers[matrix.buffer];
    const auto padding = padding_for(matrix, buffer);
    if (!padding || is_fixed_[matrix.buffer]) return;
    std::vector<Argument> outputs = program_.outputs;
    std::vector<Node> users;
    for (const int position : users_[matrix.buffer]) {
      if (!move_in(users.emplace_back(program_.nodes[position]), contains(positions_, position),
                   *padding))
        return;
    }
    if (!move_in(std::span(outputs).subspan(visible_outputs_), *padding, true)) return;
    for (int i = 0; i < count(users); ++i)
      program_.nodes[users_[matrix.buffer][i]] = std::move(users[i]);
    program_.outputs = std::move(outputs);
    buffer.layout = Layout::dense(buffer.layout.sizes, buffer.layout.order(), padding->gap);
  }

 private:
  // The graph that takes an output can be told only its order and its padding.
  static bool move_in(std::span<Argument> arguments, const Padding& padding, bool are_outputs) {
    bool can_move = true;
    for_each_leaf(arguments, [&](Argument& leaf) {
      if (!leaf.is(Argument::Kind::Tensor) || leaf.view.buffer != padding.buffer) return;
      const auto view = padding.moved(leaf.view);
      can_move &= view && (!are_outputs || view->is_dense_or_padded());
      leaf.view = view.value_or(leaf.view);
    });
    return can_move;
  }

  static bool move_in(Node& node, bool is_matmul, const Padding& padding) {
    if (auto* call = std::get_if<Call>(&node.work)) {
      return is_matmul && move_in(call->arguments, padding, false) &&
             move_in(call->results, padding, false);
    }
    auto loop = padding.moved(*node.loop());
    if (loop) node.work = std::move(*loop);
    return loop.has_value();
  }

  Program& program_;
  const std::vector<int>& positions_;
  int visible_outputs_;
  std::vector<bool> is_fixed_;           // Indexed by buffer.
  std::vector<std::vector<int>> users_;  // The positions of each buffer's writer and readers.
};

}  // namespace

std::optional<std::pair<Loop, View>> aligned_copy(const View& matrix,
                                                  std::vector<Buffer>& buffers) {
  const int inner = inner_dim_of(matrix);
  const Buffer source = buffers[matrix.buffer];
  const int vector_width = kCopiedBytes / size_of(source.dtype);
  bool is_aligned = matrix.strides[inner] == 1 && matrix.offset->hint % vector_width == 0;
  std::vector<Expr> distinct = matrix.sizes;
  for (int dim = 0; dim < matrix.rank(); ++dim) {
    is_aligned &=
        dim == inner || matrix.sizes[dim] == 1 || matrix.strides[dim]->hint % vector_width == 0;
    if (matrix.strides[dim] == 0 && dim < matrix.rank() - 2) distinct[dim] = 1;
  }
  if (is_aligned) return std::nullopt;

  std::vector<int> order = axes_in(first_axes(matrix.rank()));
  std::swap(order[inner], order.back());
  std::vector<Expr> room = distinct;
  room[inner] = padded(room[inner], source.dtype);
  View copy{{distinct, Layout::dense(room, order).strides}, count(buffers), 0};
  buffers.push_back({.dtype = source.dtype, .device = source.device, .layout = copy});
  Loop loop = copy_loop(matrix, copy, buffers.back());
  for (int dim = 0; dim < matrix.rank(); ++dim) {
    if (distinct[dim] != matrix.sizes[dim]) copy.strides[dim] = 0;
  }
  copy.sizes = matrix.sizes;
  return std::pair(std::move(loop), std::move(copy));
}

void pad_rows(Program& program, const std::vector<int>& positions, int visible_outputs) {
  Padder padder(program, positions, visible_outputs);
  for (const int position : positions) {
    const auto matmul = Gemm::of(program.nodes[position].call());
    if (!matmul) continue;
    for (const View& matrix : {matmul->left, matmul->right, matmul->result})
      padder.try_padding(matrix);
  }
}

}  // namespace fw
