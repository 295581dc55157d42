#include "schedule/chunks/group.h"

#include <numeric>
#include <set>

#include "ir/gemm.h"
#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kMostMembers = 48;
// A neighbour with this many times fewer bytes than the seed may stay whole.
constexpr int64_t kSmallNeighbour = 8;

// An access, with the variable of the member's axis. That is 0 if it does not move along it.
struct Access {
  BufferId buffer;
  Expr index;
  Expr along;
};

std::vector<Access> accesses_of(const ChunkedNode& member) {
  std::vector<Access> found;
  if (const Loop* loop = member.node.loop()) {
    for (const Op& op : loop->ops) {
      if (!op.is_access()) continue;
      const bool moves = has_axis(op.index->axes, member.axis) && !op.in_bits;
      found.push_back({op.buffer, op.index, moves ? loop->axis(member.axis) : 0});
    }
    return found;
  }
  Call call = *member.node.call();
  for (const auto& [view, axes] : views_of(call)) {
    const int dim = static_cast<int>(std::ranges::find(axes, member.axis) - axes.begin());
    found.push_back(
        {view->buffer, view->index(), dim < view->rank() ? Expr::axis(dim, view->sizes[dim]) : 0});
  }
  return found;
}

Expr first_access(const Loop& loop, BufferId id) {
  const auto is_it = [&](const Op& op) {
    return op.is_access() && op.buffer == id && !op.index->has_indirect;
  };
  const auto found = std::ranges::find_if(loop.ops, is_it);
  if (found != loop.ops.end()) return found->index;
  const auto gather = std::ranges::find(loop.ops, id, &Op::buffer);
  return gather == loop.ops.end() ? Expr() : gather->index;
}

// Splits the axis that walks across `boundary` elements of the buffer, if there is one.
Loop split_at(Loop loop, BufferId id, Expr boundary) {
  const Expr index = first_access(loop, id);
  for (const int axis : axes_in(index->axes)) {
    const Expr stride = stride_along(index, axis).value_or(boundary);
    if (stride->hint >= boundary->hint || (stride * loop.extents[axis])->hint <= boundary->hint)
      continue;
    const auto inner = exact_div(boundary, stride);
    const auto outer = inner ? exact_div(loop.extents[axis], *inner) : std::nullopt;
    if (!outer) continue;
    const AxisSplit split = split_axis(loop, axis, *outer, *inner);
    return reindexed(loop, split.extents, split.map);
  }
  return loop;
}

// Rewrites the loop so that one axis walks along the dimension.
std::optional<std::pair<Loop, int>> with_axis_along(Loop loop, BufferId id,
                                                    const Dimension& dimension) {
  loop = split_at(std::move(loop), id, dimension.stride);
  loop = split_at(std::move(loop), id, dimension.stride * dimension.size);
  const Expr position = dimension.position_of(first_access(loop, id));
  const AxisSet parts = position->axes;
  const auto is_divided = [&](const Op& op) {
    return (op.axes & parts) != 0 && (op.axes & parts) != parts;
  };
  if (parts == 0 || std::ranges::any_of(loop.ops, is_divided)) return std::nullopt;
  const int axis = axes_in(parts)[0];
  const auto point =
      point_accessing(loop, position, parts, Expr::axis(axis, dimension.size), dimension.size);
  if (!point) return std::nullopt;
  AxisMap map = AxisMap::identity(loop);
  std::vector<Expr> extents = loop.extents;
  for (const int part : axes_in(parts)) {
    map.values[part] = point->values[part];
    map.sets[part] = axis_bit(axis);
    extents[part] = part == axis ? dimension.size : 1;
  }
  return std::pair(reindexed(loop, std::move(extents), map), axis);
}

std::optional<int> axis_along(Call matmul, BufferId id, const Dimension& dimension) {
  for (const auto& [view, axes] : views_of(matmul)) {
    for (int dim = 0; view->buffer == id && dim < view->rank(); ++dim) {
      if (view->sizes[dim] == dimension.size && view->strides[dim] == dimension.stride)
        return axes[dim];
    }
  }
  return std::nullopt;
}

// Each chunk adds to the reductions over the axis, and only the last one knows their results.
bool can_accumulate(const Loop& loop, int axis) {
  const std::vector<bool> is_late = values_after_reducing(loop, axis);
  return std::ranges::all_of(loop.ops, [&](const Op& op) {
    if (op.is(OpKind::Store) && (op.is_scatter() || op.in_bits)) return false;
    if (!has_axis(op.support | op.axes, axis)) return true;
    bool is_early = true;
    for_each_input(op, [&](ValueId input) { is_early &= !is_late[input]; });
    if (!op.combines_axes() || !has_axis(op.axes, axis)) return is_early;
    return is_early && op.removes_axes() && op.dtype != DType::Bool &&
           (op.combine == Combine::Sum || op.combine == Combine::Max || op.combine == Combine::Min);
  });
}

}  // namespace

std::optional<Dimension> Dimension::in(const Layout& layout, Expr stride, int64_t size) {
  if (!layout.is_dense_or_padded()) return std::nullopt;
  Dimension found{{}, stride, size};
  Expr covered = 1;
  const std::vector<int> order = layout.order();
  for (auto dim = order.rbegin(); dim != order.rend() && found.outer == kNone; ++dim) {
    if (layout.sizes[*dim] == 1) continue;
    if (covered == size) {
      found.outer = *dim;
      found.period = layout.strides[*dim];
    } else if (layout.strides[*dim] == stride * covered) {
      found.dims.push_back(*dim);
      covered *= layout.sizes[*dim];
    }
  }
  return covered == size && size > 1 ? std::optional(found) : std::nullopt;
}

std::vector<Dimension> Dimension::all_in(const Layout& layout) {
  std::vector<Dimension> all;
  const std::vector<int> order = layout.order();
  for (auto inner = order.rbegin(); inner != order.rend(); ++inner) {
    int64_t size = 1;
    for (auto dim = inner; dim != order.rend() && layout.sizes[*dim].constant(); ++dim) {
      size *= layout.sizes[*dim]->number;
      if (layout.sizes[*inner] == 1 || layout.sizes[*dim] == 1) continue;
      if (auto found = in(layout, layout.strides[*inner], size)) all.push_back(std::move(*found));
    }
  }
  return all;
}

Expr Dimension::position_of(Expr element) const {
  return floor_div(outer == kNone ? element : mod(element, period), stride);
}

std::vector<MatmulView> views_of(Call& matmul) {
  View& result = matmul.results[0].view;
  const int summed = result.rank();
  std::vector<int> axes(summed);
  std::iota(axes.begin(), axes.end(), 0);
  const int first = as<MatmulCall>(matmul.kind)->has_addend ? 1 : 0;
  std::vector<MatmulView> views = {{&result, axes},
                                   {&matmul.arguments[first].view, axes},
                                   {&matmul.arguments[first + 1].view, axes}};
  views[1].axes.end()[-1] = views[2].axes.end()[-2] = summed;
  if (first == 0) return views;
  View& addend = matmul.arguments[0].view;
  views.push_back({&addend, {axes.end() - addend.rank(), axes.end()}});
  for (int dim = 0; dim < addend.rank(); ++dim) {
    if (addend.sizes[dim] == 1) views.back().axes[dim] = kNone;
  }
  return views;
}

std::vector<bool> values_after_reducing(const Loop& loop, int axis) {
  std::vector<bool> is_late(loop.ops.size());
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    is_late[value] = op.combines_axes() && has_axis(op.axes, axis);
    for_each_input(op, [&](ValueId input) { is_late[value] = is_late[value] || is_late[input]; });
  }
  return is_late;
}

Accessors::Accessors(const Program& program)
    : writers(program.buffers.size(), kNone),
      readers(program.buffers.size()),
      must_be_whole(program.tied_buffers()) {
  for (int position = 0; position < count(program.nodes); ++position) {
    for (const BufferId id : program.nodes[position].writes()) writers[id] = position;
    for (const BufferId id : program.reads(program.nodes[position]))
      readers[id].push_back(position);
  }
  const std::vector<bool> escaping = program.escaping();
  for (BufferId id = 0; id < count(writers); ++id)
    must_be_whole[id] = must_be_whole[id] || escaping[id] || writers[id] == kNone;
}

std::optional<ChunkGroup> ChunkGroup::around(const Program& program, const Accessors& accessors,
                                             BufferId seed, const Dimension& dimension) {
  ChunkGroup group(program, accessors, dimension.size);
  if (!group.absorb(seed, dimension)) return std::nullopt;
  const int64_t fewest_bytes = program.buffers[seed].bytes(traced_size) / kSmallNeighbour;
  std::set<BufferId> tried = {seed};
  const auto grows = [&] {
    for (const auto& [position, member] : group.members_) {
      for (const Access& access : accesses_of(member)) {
        const BufferId id = access.buffer;
        if (program.buffers[id].bytes(traced_size) < fewest_bytes || !tried.insert(id).second)
          continue;
        const auto along = group.dimension_of(member, id);
        ChunkGroup larger = group;
        if (!along || !larger.absorb(id, *along)) continue;
        group = std::move(larger);
        return true;
      }
    }
    return false;
  };
  while (grows()) {
  }
  return group;
}

bool ChunkGroup::is_local(BufferId id) const {
  return dimensions_.contains(id) && !accessors_->must_be_whole[id] &&
         std::ranges::all_of(accessors_->readers[id],
                             [&](int reader) { return members_.contains(reader); });
}

std::vector<bool> ChunkGroup::descendants() const {
  std::vector<bool> follows(members_.rbegin()->first + 1);
  for (int position = members_.begin()->first; position < count(follows); ++position) {
    follows[position] = follows[position] || members_.contains(position);
    if (!follows[position]) continue;
    for (const BufferId id : program_->nodes[position].writes()) {
      for (const int reader : accessors_->readers[id]) {
        if (reader < count(follows)) follows[reader] = true;
      }
    }
  }
  return follows;
}

bool ChunkGroup::absorb(BufferId id, const Dimension& dimension) {
  const auto joins = [&](int position) { return add(position, id, dimension); };
  return !accessors_->must_be_whole[id] && joins(accessors_->writers[id]) &&
         std::ranges::all_of(accessors_->readers[id], joins) && add_nodes_between() &&
         is_local(id) && can_run_together();
}

bool ChunkGroup::add(int position, BufferId id, const Dimension& dimension) {
  if (members_.contains(position)) return true;
  ChunkedNode member{program_->nodes[position], kNone};
  if (count(members_) == kMostMembers || !member.node.signals.empty() || member.node.chunk != 0)
    return false;
  if (const Loop* loop = member.node.plain_loop()) {
    auto found = with_axis_along(*loop, id, dimension);
    if (found) std::tie(member.node.work, member.axis) = std::move(*found);
  } else if (Gemm::of(member.node.call())) {
    member.axis = axis_along(*member.node.call(), id, dimension).value_or(kNone);
  }
  if (member.axis == kNone) return false;
  for (const BufferId written : member.node.writes()) {
    if (const auto along = dimension_of(member, written)) dimensions_.emplace(written, *along);
  }
  members_.emplace(position, std::move(member));
  return true;
}

bool ChunkGroup::add_nodes_between() {
  const std::vector<bool> follows = descendants();
  std::vector<bool> is_between(follows.size());
  for (int position = count(follows) - 1; position >= 0; --position) {
    if (!follows[position] || (!is_between[position] && !members_.contains(position))) continue;
    for (const BufferId id : program_->reads(program_->nodes[position])) {
      const int writer = accessors_->writers[id];
      if (writer != kNone && follows[writer]) is_between[writer] = true;
    }
  }
  for (int position = 0; position < count(follows); ++position) {
    const auto leads_to_it = [&](BufferId id) {
      return dimensions_.contains(id) && add(position, id, dimensions_.at(id));
    };
    if (is_between[position] && !members_.contains(position) &&
        std::ranges::none_of(program_->reads(program_->nodes[position]), leads_to_it))
      return false;
  }
  return true;
}

std::optional<Dimension> ChunkGroup::dimension_of(const ChunkedNode& member, BufferId id) const {
  for (const auto& [buffer, index, along] : accesses_of(member)) {
    if (buffer != id || along == 0) continue;
    const auto stride = stride_along(index, static_cast<int>(along->number));
    if (stride) return Dimension::in(program_->buffers[id].layout, *stride, size_);
  }
  return std::nullopt;
}

bool ChunkGroup::can_be_chunked(const ChunkedNode& member) const {
  const std::vector<BufferId> written = member.node.writes();
  const auto is_fresh = [&](BufferId id) {
    const Buffer& buffer = program_->buffers[id];
    return buffer.updates == kNone && buffer.aliases == kNone && buffer.part_of == kNone;
  };
  // A chunk may read only what the same chunk writes.
  const auto stays_in_chunk = [&](const Access& access) {
    const auto along = dimensions_.find(access.buffer);
    if (along != dimensions_.end())
      return access.along != 0 && along->second.position_of(access.index) == access.along;
    return contains(written, access.buffer)
               ? access.along == 0
               : !members_.contains(accessors_->writers[access.buffer]);
  };
  const Loop* loop = member.node.loop();
  return std::ranges::all_of(written, is_fresh) &&
         std::ranges::all_of(accesses_of(member), stays_in_chunk) &&
         (loop == nullptr || can_accumulate(*loop, member.axis));
}

// All members run where the last one was, and what needs them follows.
bool ChunkGroup::can_run_together() const {
  const std::vector<bool> follows = descendants();
  for (int position = members_.begin()->first; position < count(follows); ++position) {
    const Node& node = program_->nodes[position];
    if (node.mutates()) return false;
    if (members_.contains(position)) {
      if (!can_be_chunked(members_.at(position))) return false;
    } else if (follows[position]) {
      if (!node.signals.empty() || (node.loop() == nullptr && !node.is<LibraryCall>()))
        return false;
    }
  }
  return true;
}

}  // namespace fw
