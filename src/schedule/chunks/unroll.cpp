#include "schedule/chunks/unroll.h"

#include <utility>

#include "ir/canonical.h"
#include "ir/gemm.h"
#include "ir/rewrite.h"
#include "lower/aten_graph.h"
#include "support/containers.h"
#include "tiling/estimate.h"
#include "tiling/library_cost.h"
#include "tiling/matmul/obstacles.h"

namespace fw {
namespace {

constexpr int kRowAlignmentBytes = 16;

// Gives a layout for the values of a reduction, in the order in which the loop stores such.
View totals_of(const Loop& loop, const Op& reduction) {
  std::vector<Expr> sizes = loop.extents;
  std::vector<Expr> strides(sizes.size());
  const auto like = std::ranges::find_if(
      loop.ops, [&](const Op& op) { return op.is(OpKind::Store) && op.axes == reduction.support; });
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (!has_axis(reduction.support, axis)) sizes[axis] = 1;
    if (like != loop.ops.end()) strides[axis] = stride_along(like->index, axis).value_or(0);
  }
  return {Layout::dense(sizes, Layout{sizes, strides}.order()), kNone, 0};
}

OpKind op_of(Combine combine) {
  if (combine == Combine::Sum) return OpKind::Add;
  return combine == Combine::Max ? OpKind::Max : OpKind::Min;
}

// Gives the call that sets `total` to beta * total + the product.
Call in_place(const Call& matmul, const Gemm& gemm, const View& total, double beta) {
  return {.name = total.rank() == 2 ? "aten.addmm_.default" : "aten.baddbmm_.default",
          .callee = static_cast<int>(HostFunction::AddmmInPlace),
          .kind = MatmulCall{{}, /*has_addend=*/true, /*has_loop_form=*/false, gemm.allows_tf32},
          .reason = matmul.reason,
          .arguments = {Argument::of(total), Argument::of(gemm.left), Argument::of(gemm.right),
                        Argument::of_real(beta), Argument::of_real(gemm.alpha)},
          .updated = {total.buffer}};
}

class Unroller {
 public:
  Unroller(Program& program, const ChunkGroup& group) : program_(program), group_(group) {}

  void add_chunk(const std::map<int, ChunkedNode>& members, int64_t start, int64_t length) {
    start_ = start;
    length_ = length;
    ++chunks_;
    for (const auto& [id, dimension] : group_.dimensions()) add_stand_in(id, dimension);
    for (const auto& [position, member] : members) {
      Node node = member.node;
      node.chunk = chunks_;
      if (const Loop* loop = member.node.loop()) {
        node.work = canonical(chunk_of(*loop, member.axis, totals_[position]));
      } else {
        node.work = chunk_of(*member.node.call(), member.axis, totals_[position][0]);
      }
      if (node.call() != nullptr || !node.loop()->ops.empty())
        program_.nodes.push_back(std::move(node));
    }
  }

  void join_parts(const Accessors& accessors) {
    for (auto& [id, parts] : parts_) {
      program_.nodes.push_back({Call::join(std::move(parts), program_.whole(id)),
                                group_.members().at(accessors.writers[id]).node.origins});
    }
  }

 private:
  [[nodiscard]] bool is_last() const { return start_ + length_ == group_.size(); }

  void add_stand_in(BufferId id, const Dimension& dimension) {
    const Buffer whole = program_.buffers[id];
    Buffer buffer{.dtype = whole.dtype, .device = whole.device, .layout = whole.layout};
    if (!group_.is_local(id)) {
      buffer.part_of = id;
      stand_ins_[id] = program_.add(std::move(buffer));
      parts_[id].push_back(Argument::of(program_.whole(stand_ins_[id])));
      return;
    }
    std::vector<Expr> sizes = whole.layout.sizes;
    for (const int dim : dimension.dims) sizes[dim] = dim == dimension.dims[0] ? length_ : 1;
    int padding = whole.layout.padding();
    if (padding != 0 && dimension.stride == 1)
      padding = static_cast<int>(-length_ & (kRowAlignmentBytes / size_of(whole.dtype) - 1));
    buffer.layout = Layout::dense(std::move(sizes), whole.layout.order(), padding);
    stand_ins_[id] = program_.add(std::move(buffer));
  }

  // Turns an element of a whole buffer into that of the chunk's own.
  void move(BufferId& id, Expr& element) const {
    const auto found = group_.dimensions().find(id);
    if (found == group_.dimensions().end()) return;
    const bool is_local = group_.is_local(id);
    id = stand_ins_.at(id);
    if (!is_local) return;
    const Dimension& along = found->second;
    const Expr dropped =
        along.outer == kNone
            ? 0
            : floor_div(element, along.period) *
                  (along.period - program_.buffers[id].layout.strides[along.outer]);
    element = element - start_ * along.stride - dropped;
  }

  // `totals` has the buffer in which the chunk before has left each reduction over the axis.
  Loop chunk_of(const Loop& loop, int axis, std::map<ValueId, BufferId>& totals) {
    std::vector<Expr> extents = loop.extents;
    extents[axis] = length_;
    LoopBuilder builder(loop.device, std::move(extents));
    AxisMap map = AxisMap::identity(builder.loop());
    map.values[axis] += start_;
    copy_ops(builder, loop, map, [&](ValueId source, Op& op) -> std::optional<ValueId> {
      if (op.is_effect() && !has_axis(op.axes, axis) && !is_last()) return kNone;
      if (op.is_access()) move(op.buffer, op.index);
      if (!op.removes_axes() || !has_axis(op.axes, axis)) return std::nullopt;
      const View view = totals_of(loop, loop.ops[source]);
      Op access{.kind = OpKind::Load, .dtype = op.dtype, .index = view.index()};
      ValueId total = builder.add(op);
      if (start_ > 0) {
        access.buffer = totals[source];
        total = builder.apply(op_of(op.combine), builder.add(access), total);
      }
      if (is_last()) return total;
      access.kind = OpKind::Store;
      access.args[0] = total;
      access.axes = loop.ops[source].support;
      access.buffer = totals[source] = program_.add({op.dtype, loop.device, view});
      builder.add(access);
      return total;
    });
    return std::move(builder).finish();
  }

  Call chunk_of(Call call, int axis, BufferId& total) {
    const BufferId result = call.results[0].view.buffer;
    for (const auto& [view, axes] : views_of(call)) {
      const auto dim = std::ranges::find(axes, axis) - axes.begin();
      if (dim == view->rank()) continue;
      view->sizes[dim] = length_;
      view->offset += start_ * view->strides[dim];
      Expr element = view->index();
      move(view->buffer, element);
      *view = view_at(view->buffer, view->sizes, element).value();
    }
    View& stored = call.results[0].view;
    const Gemm gemm = Gemm::of(&call).value();
    if (axis < stored.rank())
      return group_.is_local(result) ? call : in_place(call, gemm, stored, /*beta=*/0);
    stored.buffer = is_last() ? result : program_.add(program_.buffers[result]);
    const BufferId before = std::exchange(total, stored.buffer);
    if (start_ == 0) return call;
    program_.buffers[stored.buffer].updates = before;
    return in_place(call, gemm, stored, /*beta=*/1);
  }

  Program& program_;
  const ChunkGroup& group_;
  int chunks_ = 0;
  int64_t start_ = 0;
  int64_t length_ = 0;
  std::map<BufferId, BufferId> stand_ins_;  // It has the current chunk's.
  std::map<BufferId, std::vector<Argument>> parts_;
  std::map<int, std::map<ValueId, BufferId>> totals_;  // The first key is the member's position.
};

// In float32 such a sum would take much of the memory that its chunks save.
bool may_be_rounded(const Program& program, const Gemm& gemm, int64_t length, int first_output) {
  const auto kept = program.outputs.begin() + std::min(first_output, count(program.outputs));
  return length * kMostRoundedSums >= gemm.left.sizes.back()->hint &&
         program.use_counts()[gemm.result.buffer] == 1 &&
         contains(buffers_in({kept, program.outputs.end()}), gemm.result.buffer);
}

// A library rounds a half type's sum after each chunk, and cannot add a bias to a window.
bool suits_call(const Program& program, const ChunkGroup& group, const Gemm& gemm, int axis,
                bool may_round) {
  const DType type = program.buffers[gemm.result.buffer].dtype;
  if (!is_float(type) || type != program.buffers[gemm.left.buffer].dtype) return false;
  if (axis == gemm.result.rank()) return !is_half(type) || (may_round && type == DType::BF16);
  return group.is_local(gemm.result.buffer) || !gemm.addend;
}

}  // namespace

std::optional<Unrolled> unroll(const Program& program, const ChunkGroup& group, int64_t length,
                               const Targets& targets, ChunkedMatmuls matmuls) {
  std::map<int, ChunkedNode> members = group.members();
  Unrolled result{program, 0, 0, 0};
  for (auto& [position, member] : members) {
    result.added_ns -= estimate(program, program.nodes[position], targets).ns;
    const auto gemm = Gemm::of(member.node.call());
    if (!gemm || suits_call(program, group, *gemm, member.axis,
                            may_be_rounded(program, *gemm, length, matmuls.first_rounded_output)))
      continue;
    if (!matmuls.may_generate || !obstacle_to(*gemm, program.buffers, targets.gpu).empty())
      return std::nullopt;
    member.node.work = gemm->as_plain_loop(program.buffers);
  }

  const std::vector<bool> follows = group.descendants();
  std::vector<Node>& nodes = result.program.nodes;
  nodes.clear();
  for (int position = 0; position < count(follows); ++position) {
    if (!follows[position]) nodes.push_back(program.nodes[position]);
  }
  result.first = count(nodes);
  Unroller unroller(result.program, group);
  for (int64_t start = 0; start < group.size(); start += length)
    unroller.add_chunk(members, start, std::min(length, group.size() - start));
  unroller.join_parts(Accessors(program));
  result.end = count(nodes);
  for (int position = 0; position < count(program.nodes); ++position) {
    if (position >= count(follows) || (follows[position] && !members.contains(position)))
      nodes.push_back(program.nodes[position]);
  }

  for (const Node& node : std::span(nodes).subspan(result.first, result.end - result.first)) {
    const Estimate found = estimate(result.program, node, targets);
    if (found.ns == 0 && node.loop() != nullptr) return std::nullopt;
    result.added_ns += found.ns;
  }
  return result;
}

}  // namespace fw
