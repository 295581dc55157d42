#include "schedule/attention/neighbours.h"

#include <algorithm>
#include <cmath>

#include <map>
#include <utility>
#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "schedule/attention/biases.h"
#include "schedule/attention/index_folding.h"
#include "schedule/attention/merging.h"
#include "schedule/dependencies.h"
#include "schedule/fusion/recompute.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/attention/analysis.h"
#include "tiling/plan.h"

namespace fw {
namespace {

constexpr int kVectorElements = 8;

// These count instructions for each score. A mask's count little, since most tiles skip them.
constexpr double kCostOfMaskOp = 0.25;
constexpr double kCostOfDirectLoad = 8;
constexpr double kCostWorthInlining = 6;
constexpr double kCostOfStoredElement = 40;
constexpr int kLongestEpilogue = 48;

bool has_tile_programs(const Program& program) {
  return std::ranges::any_of(program.nodes, &Node::is_tile_program);
}

bool widens(const Loop& loop) {
  return loop.size() == 3 && loop.ops[0].is(OpKind::Load) && is_half(loop.ops[0].dtype) &&
         loop.ops[1].is(OpKind::Cast) && loop.ops[1].dtype == DType::F32 &&
         loop.ops[2].is(OpKind::Store);
}

// A product of halves is exact in float32, so it need not widen them.
Loop with_narrow_scores(const Loop& loop) {
  LoopBuilder builder(loop.device, loop.extents);
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId, Op& op) {
    if (!op.is(OpKind::Score)) return std::nullopt;
    const Op rows = builder.op(op.args[0]);
    const Op columns = builder.op(op.args[1]);
    if (rows.is(OpKind::Cast) && columns.is(OpKind::Cast) &&
        builder.op(rows.args[0]).dtype == builder.op(columns.args[0]).dtype)
      op.args = {rows.args[0], columns.args[0], kNone};
    return std::nullopt;
  });
  return std::move(builder).finish();
}

// Gives the loops that copy a tile program's unaligned operands to new buffers, and then itself.
std::vector<Loop> with_aligned_operands(const Loop& loop, std::vector<Buffer>& buffers,
                                        bool with_biases) {
  const auto found = loop.device == kCpu ? std::nullopt : find_tile_program(loop, buffers);
  if (!found) return {loop};
  std::vector<TileOperand> copied = found->operands;
  if (with_biases) extend(copied, found->unaligned_biases);
  std::vector<Loop> loops;
  Loop own = rewritten(loop, [&](ValueId source, Op& op) {
    const auto operand = std::ranges::find(copied, source, &TileOperand::load);
    if (operand == copied.end() || operand->is_aligned) return std::nullopt;
    std::vector<int> axes = axes_in(op.index->axes & ~first_axes(kFirstBatchAxis));
    extend(axes, {operand->line_axis, operand->inner_axis});
    std::vector<Expr> sizes;
    std::vector<Expr> position;
    for (const int axis : axes) {
      sizes.push_back(loop.extents[axis]);
      position.push_back(loop.axis(axis));
    }
    // Whole vectors can then be read with no check, since the last element fills the padding.
    const Expr last = sizes.back() - 1;
    sizes.back() = ceil_div(sizes.back(), kVectorElements) * kVectorElements;
    const Layout layout = Layout::contiguous(sizes);
    buffers.push_back({op.dtype, loop.device, layout});

    LoopBuilder copy(loop.device, sizes);
    std::vector<Expr> point(loop.extents.size());
    for (int dim = 0; dim < count(axes); ++dim) point[axes[dim]] = copy.loop().axis(dim);
    point[axes.back()] = min(point[axes.back()], last);
    op.index = substitute_axes(op.index, point);
    const Expr target = layout.offset_of(copy.loop().axes());
    copy.add({.kind = OpKind::Store,
              .dtype = op.dtype,
              .args = {copy.add(op), kNone, kNone},
              .buffer = count(buffers) - 1,
              .index = target,
              .axes = target->axes});
    loops.push_back(canonical(std::move(copy).finish()));
    op.buffer = count(buffers) - 1;
    op.index = layout.offset_of(position);
    return std::nullopt;
  });
  loops.push_back(std::move(own));
  return loops;
}

void align_operands(Program& program, bool with_biases) {
  expand_tile_programs(program, [&](const Loop& loop) {
    return with_aligned_operands(loop, program.buffers, with_biases);
  });
}

class Neighbours {
 public:
  Neighbours(Program& program, const Targets& targets)
      : program_(program), targets_(targets), graph_(program) {}

  template <class Visit>
  void for_each_tile_program(const Visit& visit) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_.exists(id) && graph_.node(id).is_tile_program()) visit(id);
    }
    program_.nodes = std::move(graph_).into_order();
  }

  bool skip_a_copy(NodeId id) {
    const Loop& loop = *graph_.node(id).loop();
    std::optional<Node> narrowed = graph_.node(id);
    for (const BufferId buffer : multiplied_buffers(loop)) {
      const Node* producer = producer_of(buffer, id);
      if (producer != nullptr && widens(*producer->loop()) && narrowed)
        narrowed = inlined(*narrowed, *producer, buffer);
      if (producer == nullptr || !is_copy(*producer->loop())) continue;
      auto node = inlined(graph_.node(id), *producer, buffer);
      if (node && take_if_aligned(id, std::move(*node))) return true;
    }
    return narrowed && *narrowed->loop() != loop &&
           take_if_aligned(id, joined(with_narrow_scores(*narrowed->loop()), *narrowed, *narrowed));
  }

  bool inline_a_bias(NodeId id) {
    const Loop& loop = *graph_.node(id).loop();
    for (const Op& op : loop.ops) {
      const bool is_bias =
          op.is(OpKind::Load) && (op.support & (kTileAxes | kHeadAxes)) == kTileAxes;
      const Node* producer = is_bias ? producer_of(op.buffer, id) : nullptr;
      auto node =
          producer != nullptr ? inlined(graph_.node(id), *producer, op.buffer) : std::nullopt;
      if (!node) continue;
      node->work = with_indices_folded(*node->loop());
      const double share = static_cast<double>(program_.buffers[op.buffer].layout.numel()->hint) /
                           static_cast<double>(loop.points(loop.all_axes() & ~kHeadAxes)->hint);
      if (cost_of_biases(*node->loop()) >
              cost_of_biases(loop) + kCostWorthInlining + share * kCostOfStoredElement ||
          std::isinf(time_of_tile_program(*node->loop(), program_.buffers, targets_)))
        continue;
      graph_.replace(id, std::move(*node));
      return true;
    }
    return false;
  }

  // A mask that compares positions can skip tiles only if it computes them itself.
  bool inline_positions(NodeId id) {
    const auto loads_in = [](const Node& node) {
      return std::ranges::count(node.loop()->ops, OpKind::Load, &Op::kind);
    };
    for (const Op& op : graph_.node(id).loop()->ops) {
      const Node* producer =
          op.is(OpKind::Load) && !is_float(op.dtype) ? producer_of(op.buffer, id) : nullptr;
      auto node =
          producer != nullptr ? inlined(graph_.node(id), *producer, op.buffer) : std::nullopt;
      if (!node || loads_in(*node) >= loads_in(graph_.node(id))) continue;
      node->work = with_indices_folded(*node->loop());
      if (std::isinf(time_of_tile_program(*node->loop(), program_.buffers, targets_))) continue;
      graph_.replace(id, std::move(*node));
      return true;
    }
    return false;
  }

  bool take_an_epilogue(NodeId id) {
    const Loop& loop = *graph_.node(id).loop();
    for (const Op& store : loop.ops) {
      if (!store.is(OpKind::Store) || (store.axes & kHeadAxes) == 0) continue;
      for (const NodeId reader : graph_.readers(store.buffer)) {
        const Node& next = graph_.node(reader);
        const auto is_version = [&](BufferId buffer) {
          return program_.buffers[buffer].updates != kNone;
        };
        if (next.plain_loop() == nullptr || next.loop()->size() > kLongestEpilogue ||
            !can_meet(id, reader) || std::ranges::any_of(graph_.writes(reader), is_version) ||
            graph_.has_detour(id, reader))
          continue;
        auto merged = with_epilogue(loop, store, *next.loop());
        if (!merged || std::isinf(time_of_tile_program(*merged, program_.buffers, targets_)))
          continue;
        graph_.merge(id, reader, joined(std::move(*merged), graph_.node(id), next), id);
        return true;
      }
    }
    return false;
  }

  void fold_indices(NodeId id) {
    const Node& node = graph_.node(id);
    graph_.replace(id, joined(with_indices_folded(*node.loop()), node, node));
  }

 private:
  [[nodiscard]] bool can_meet(NodeId earlier, NodeId later) const {
    return graph_.epoch(earlier) == graph_.epoch(later) && graph_.node(earlier).signals.empty() &&
           graph_.node(earlier).loop()->device == graph_.node(later).loop()->device;
  }

  [[nodiscard]] const Node* producer_of(BufferId buffer, NodeId reader) const {
    const NodeId writer = graph_.writer(buffer);
    const bool is_loop = writer != kNone && graph_.node(writer).plain_loop() != nullptr;
    return is_loop && can_meet(writer, reader) ? &graph_.node(writer) : nullptr;
  }

  [[nodiscard]] std::optional<Node> inlined(const Node& node, const Node& producer,
                                            BufferId buffer) const {
    auto loop = inline_buffers(*producer.loop(), *node.loop(), {buffer}, program_.buffers);
    return loop && !has_oversized_index(*loop)
               ? std::optional(joined(std::move(*loop), node, producer))
               : std::nullopt;
  }

  bool take_if_aligned(NodeId id, Node node) {
    const auto unaligned = [&](const Loop& loop) -> int64_t {
      const auto found = find_tile_program(loop, program_.buffers);
      return found ? std::ranges::count(found->operands, false, &TileOperand::is_aligned)
                   : INT64_MAX;
    };
    if (unaligned(*node.loop()) > unaligned(*graph_.node(id).loop())) return false;
    graph_.replace(id, std::move(node));
    return true;
  }

  [[nodiscard]] double cost_of_biases(const Loop& loop) const {
    const auto found = find_tile_program(loop, program_.buffers);
    const std::vector<bool> follows = following_scores(loop);
    double cost = 0;
    for (ValueId value = 0; found && value < loop.size(); ++value) {
      const Op& op = loop.ops[value];
      if (follows[value] || (op.support & kTileAxes) != kTileAxes) continue;
      if (op.is(OpKind::Load) && op.dtype != DType::Bool) {
        cost += std::ranges::count(found->operands, value, &TileOperand::load) > 0
                    ? 1
                    : kCostOfDirectLoad;
      } else {
        cost +=
            info(op.kind).cost * (is_float(op.dtype) && !op.is(OpKind::Select) ? 1 : kCostOfMaskOp);
      }
    }
    return cost;
  }

  [[nodiscard]] std::optional<Loop> with_epilogue(const Loop& loop, const Op& store,
                                                  const Loop& next) const {
    const auto reads_it = [&](const Op& op) {
      return op.is(OpKind::Load) && op.buffer == store.buffer;
    };
    const auto map =
        point_accessing(next, std::ranges::find_if(next.ops, reads_it)->index, next.all_axes(),
                        store.index, program_.buffers[store.buffer].layout.numel());
    if (!map || std::ranges::any_of(next.ops, &Op::combines_axes)) return std::nullopt;
    const int head = inner_axis_of(store);
    const bool is_along_head = stride_along(store.index, head) == 1;
    const bool fits = std::ranges::all_of(next.ops, [&](const Op& op) {
      return !op.is(OpKind::Store) ||
             ((*map)(op.axes) == store.axes && op.mask == kNone &&
              (!is_along_head || stride_along(substitute_axes(op.index, map->values), head) == 1));
    });
    return fits ? followed_by(loop, next, *map) : std::nullopt;
  }

  Program& program_;
  const Targets& targets_;
  Dependencies graph_;
};

}  // namespace

bool is_copy(const Loop& loop) {
  return loop.size() == 2 && loop.ops[0].is(OpKind::Load) && loop.ops[1].is(OpKind::Store) &&
         !loop.ops[1].is_scatter();
}

std::vector<BufferId> multiplied_buffers(const Loop& loop) {
  std::vector<BufferId> found;
  for (const Op& op : loop.ops) {
    for (int arg = op.is(OpKind::Score) ? 0 : 1; op.is_product() && arg < 2; ++arg) {
      if (loop.ops[op.args[arg]].is(OpKind::Load))
        push_unique(found, loop.ops[op.args[arg]].buffer);
    }
  }
  return found;
}

Node joined(Loop loop, const Node& first, const Node& second) {
  Node node{std::move(loop), first.origins, first.waits, first.signals};
  for (const auto member : {&Node::origins, &Node::waits, &Node::signals}) {
    extend(node.*member, second.*member);
    sort_unique(node.*member);
  }
  return node;
}

double time_of_tile_program(const Loop& loop, const std::vector<Buffer>& buffers,
                            const Targets& targets) {
  // Only the loop's own buffers are copied, since a program may have many.
  std::vector<Buffer> own;
  std::map<BufferId, BufferId> places;
  const Loop local = rewritten(loop, [&](ValueId, Op& op) {
    if (!op.is_access()) return std::nullopt;
    const auto [place, is_new] = places.try_emplace(op.buffer, count(own));
    if (is_new) own.push_back(buffers[op.buffer]);
    op.buffer = place->second;
    return std::nullopt;
  });
  const Loop aligned = with_aligned_operands(local, own, true).back();
  const auto estimate = estimate_kernel(aligned, own, targets.of(loop.device));
  return estimate ? estimate->ns : HUGE_VAL;
}

Program choose_operands(Program program, const Targets& targets) {
  if (!has_tile_programs(program)) return program;
  Neighbours neighbours(program, targets);
  neighbours.for_each_tile_program([&](NodeId id) {
    while (neighbours.skip_a_copy(id)) {
    }
  });
  align_operands(program, false);
  return program;
}

Program fuse_into_tile_programs(Program program, const Targets& targets) {
  if (!has_tile_programs(program)) return program;
  Neighbours neighbours(program, targets);
  neighbours.for_each_tile_program([&](NodeId id) {
    neighbours.fold_indices(id);
    while (neighbours.inline_a_bias(id) || neighbours.inline_positions(id) ||
           neighbours.take_an_epilogue(id)) {
    }
  });
  copy_shared_biases(program);
  align_operands(program, true);
  return program;
}

void expand_tile_programs(Program& program,
                          const std::function<std::vector<Loop>(const Loop&)>& expand) {
  // The old nodes stay as they are meanwhile, so `expand` may point into them.
  std::vector<Node> nodes;
  for (Node node : program.nodes) {
    if (node.is_tile_program()) {
      std::vector<Loop> loops = expand(*node.loop());
      node.work = std::move(loops.back());
      loops.pop_back();
      for (Loop& first : loops) nodes.push_back({std::move(first), node.origins, node.waits});
    }
    nodes.push_back(std::move(node));
  }
  program.nodes = std::move(nodes);
}

}  // namespace fw
