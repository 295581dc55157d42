#include "schedule/fusion/checks.h"

#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

bool reads_every_element(const Loop& loop, const Op& load, const Buffer& buffer) {
  Layout walked;
  for (const int axis : axes_in(load.index->axes)) {
    walked.sizes.push_back(loop.extents[axis]);
    walked.strides.push_back(stride_along(load.index, axis).value_or(0));
  }
  return load.mask == kNone && !load.index->has_indirect && walked.is_dense() &&
         walked.numel() == buffer.layout.numel();
}

Loop with_asserts_on(const Loop& loop, const std::vector<ValueId>& checks) {
  LoopBuilder builder(loop.device, loop.extents);
  const auto copies = copy_ops(builder, loop, AxisMap::identity(loop));
  for (const ValueId check : checks) builder.keep_check(copies[check]);
  return std::move(builder).finish();
}

}  // namespace

Program keep_index_checks(Program program) {
  std::vector<bool> is_wholly_needed(program.buffers.size());
  const auto need = [&](const Argument& leaf) {
    if (!leaf.is(Argument::Kind::Tensor)) return;
    is_wholly_needed[leaf.view.buffer] = true;  // A view is made of a buffer that is all there.
  };
  for_each_leaf(program.outputs, need);
  for (const Commit& commit : program.commits) is_wholly_needed[commit.value] = true;

  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    const Loop* loop = node->loop();
    if (loop == nullptr) {
      const auto is_needed = [&](BufferId id) -> bool { return is_wholly_needed[id]; };
      if (node->has_effect() || std::ranges::any_of(node->writes(), is_needed)) {
        for_each_leaf(node->call()->arguments, need);
      }
      continue;
    }
    std::vector<ValueId> roots = loop->effects();
    std::erase_if(roots, [&](ValueId id) {
      return loop->ops[id].is(OpKind::Store) && !is_wholly_needed[loop->ops[id].buffer];
    });
    const auto is_computed = loop->needed_by(roots);
    std::vector<ValueId> checks;
    for (ValueId id = 0; id < loop->size(); ++id) {
      const Op& op = loop->ops[id];
      if (op.is(OpKind::CheckIndex) && op.may_raise() && !is_computed[id]) checks.push_back(id);
      if (!op.is_access() || !is_computed[id]) continue;
      const Buffer& buffer = program.buffers[op.buffer];
      if (op.is(OpKind::Store) && buffer.updates != kNone) is_wholly_needed[buffer.updates] = true;
      if (op.is(OpKind::Load) && reads_every_element(*loop, op, buffer))
        is_wholly_needed[op.buffer] = true;
    }
    if (!checks.empty()) node->work = with_asserts_on(*loop, checks);
  }
  return program;
}

}  // namespace fw
