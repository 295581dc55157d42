#include "schedule/attention/stacked_results.h"

#include <algorithm>
#include <utility>

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "tiling/analysis/rewrites.h"

namespace fw {
namespace {

Loop storing_only(const Loop& loop, ValueId store) {
  LoopBuilder builder(loop.device, loop.extents);
  copy_values(builder, loop, AxisMap::identity(loop), {store});
  return std::move(builder).finish();
}

// What else the loop does, such as summing a bias's gradient, then starts from the stored tensor.
Loop reading_back(const Loop& loop, ValueId store) {
  const Op& stored = loop.ops[store];
  LoopBuilder builder(loop.device, loop.extents);
  const ValueId loaded = builder.add({.kind = OpKind::Load,
                                      .dtype = loop.ops[stored.args[0]].dtype,
                                      .buffer = stored.buffer,
                                      .index = stored.index});
  copy_ops(builder, loop, AxisMap::identity(loop), [&](ValueId value, Op&) {
    return value == stored.args[0] || value == store ? std::optional(loaded) : std::nullopt;
  });
  return canonical(std::move(builder).finish());
}

class Unstacker {
 public:
  explicit Unstacker(Program& program)
      : program_(program), is_tied_(program.tied_buffers()), is_result_(program.buffers.size()) {
    const std::vector<int> uses = program.use_counts();
    for (const Node& node : program.nodes) {
      if (!node.is_tile_program()) continue;
      for (const BufferId id : node.writes()) is_result_[id] = uses[id] == 1;
    }
  }

  void run() {
    for (Node& node : std::exchange(program_.nodes, {})) {
      if (!unstack(node)) program_.nodes.push_back(std::move(node));
    }
  }

 private:
  [[nodiscard]] int64_t results_read_by(const Loop& loop) const {
    return std::ranges::count_if(loop.ops, [&](const Op& op) {
      return op.is(OpKind::Load) && op.buffer < count(is_result_) && is_result_[op.buffer];
    });
  }

  [[nodiscard]] bool fills_buffer(const Loop& loop, const Op& op) const {
    if (!op.is(OpKind::Store) || op.is_scatter() || op.in_bits || op.mask != kNone) return false;
    const Buffer& buffer = program_.buffers[op.buffer];
    return !is_tied_[op.buffer] && op.axes == loop.all_axes() &&
           loop.points(op.axes) == buffer.layout.numel() &&
           loop.ops[op.args[0]].dtype == buffer.dtype;
  }

  bool unstack(const Node& node) {
    const Loop* loop = node.plain_loop();
    if (loop == nullptr || results_read_by(*loop) < 2 || !node.waits.empty() ||
        !node.signals.empty())
      return false;
    for (ValueId store = 0; store < loop->size(); ++store) {
      if (!fills_buffer(*loop, loop->ops[store])) continue;
      const std::vector<Loop> slices = slices_of_concatenation(storing_only(*loop, store));
      const auto reads_one = [&](const Loop& slice) { return results_read_by(slice) == 1; };
      Loop rest = reading_back(*loop, store);
      if (count(slices) != results_read_by(*loop) || !std::ranges::all_of(slices, reads_one) ||
          results_read_by(rest) > 0)
        continue;
      write_in_parts(slices, loop->ops[store].buffer, node.origins);
      if (!rest.ops.empty()) program_.nodes.push_back({std::move(rest), node.origins});
      return true;
    }
    return false;
  }

  void write_in_parts(const std::vector<Loop>& slices, BufferId whole,
                      const std::vector<int>& origins) {
    std::vector<Argument> parts;
    for (const Loop& slice : slices) {
      Buffer window = program_.buffers[whole];
      window.part_of = whole;
      const BufferId part = program_.add(std::move(window));
      const Loop redirected = rewritten(slice, [&](ValueId, Op& op) {
        if (op.is(OpKind::Store)) op.buffer = part;
        return std::nullopt;
      });
      program_.nodes.push_back({redirected, origins});
      parts.push_back(Argument::of(program_.whole(part)));
    }
    program_.nodes.push_back({Call::join(std::move(parts), program_.whole(whole)), origins});
  }

  Program& program_;
  std::vector<bool> is_tied_;
  std::vector<bool> is_result_;  // A tile program writes it, and only one node reads it.
};

}  // namespace

Program unstack_results(Program program) {
  if (std::ranges::any_of(program.nodes, &Node::is_tile_program)) Unstacker(program).run();
  return program;
}

}  // namespace fw
