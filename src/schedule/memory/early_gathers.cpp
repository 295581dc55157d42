#include "schedule/memory/early_gathers.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "schedule/chunks/group.h"
#include "schedule/memory/in_place.h"
#include "support/containers.h"

namespace fw {
namespace {

// Less memory is not worth a launch.
constexpr int64_t kFewestBytes = int64_t{16} << 20;
constexpr int64_t kElementsForEachGathered = 64;

bool could_overwrite(const Program& program, const Loop* loop, BufferId id) {
  return loop != nullptr &&
         std::ranges::any_of(loop->buffers_of(OpKind::Store), [&](BufferId next) {
           return can_stand_for(program.buffers[id], program.buffers[next]) &&
                  can_overwrite(*loop, id, next);
         });
}

// Gives the loop's first load of a few elements of the buffer, or kNone.
ValueId gather_from(const Program& program, const Loop& loop, BufferId id) {
  const int64_t most = program.buffers[id].layout.numel()->hint / kElementsForEachGathered;
  const auto load = std::ranges::find_if(loop.ops, [&](const Op& op) {
    return op.is(OpKind::Load) && op.buffer == id && !op.in_bits &&
           loop.points(op.support)->hint <= most;
  });
  return load == loop.ops.end() ? kNone : static_cast<ValueId>(load - loop.ops.begin());
}

// Changes `loop` to read what the loop that is returned has gathered.
Loop split_off(Program& program, Loop& loop, ValueId gather) {
  const Op load = loop.ops[gather];
  std::vector<Expr> sizes = loop.extents;
  for (const int axis : axes_in(loop.all_axes() & ~load.support)) sizes[axis] = 1;
  const BufferId gathered = program.add({load.dtype, loop.device, Layout::contiguous(sizes)});
  const Op reload{.kind = OpKind::Load,
                  .dtype = load.dtype,
                  .buffer = gathered,
                  .index = program.whole(gathered).index()};
  LoopBuilder builder(loop.device, loop.extents);
  Op store = reload;
  store.kind = OpKind::Store;
  store.args[0] = copy_values(builder, loop, AxisMap::identity(builder.loop()), {gather})[0];
  store.axes = load.support;
  builder.add(store);
  loop = canonical(rewritten(loop, [&](ValueId source, Op& op) -> std::optional<ValueId> {
    if (source == gather) op = reload;
    return std::nullopt;
  }));
  return canonical(std::move(builder).finish());
}

// Tells whether a gather from the node at `last` can run before that at `first`.
bool can_move(const Program& program, const Accessors& accessors, const Loop& gather, int first,
              int last) {
  // Other calls may define sizes, or change tensors.
  const auto is_barrier = [](const Node& node) {
    return node.call() != nullptr && !node.is<LibraryCall>();
  };
  const auto is_too_late = [&](const Op& op) {
    return op.combines_axes() || (op.is(OpKind::Load) && (op.buffer >= count(accessors.writers) ||
                                                          accessors.writers[op.buffer] >= first));
  };
  return program.nodes[last].waits.empty() && std::ranges::none_of(gather.ops, is_too_late) &&
         std::ranges::none_of(std::span(program.nodes).subspan(first, last - first), is_barrier);
}

}  // namespace

Program gather_before_overwriting(Program program) {
  const Accessors accessors(program);
  std::multimap<int, Node> gathers;  // The key is the position that one goes before.
  for (BufferId id = 0; id < count(accessors.readers); ++id) {
    const std::vector<int>& readers = accessors.readers[id];
    if (accessors.must_be_whole[id] || readers.empty() ||
        program.buffers[id].bytes(traced_size) < kFewestBytes)
      continue;
    Node& last = program.nodes[readers.back()];
    if (last.plain_loop() == nullptr || last.has_dot()) continue;
    const ValueId load = gather_from(program, *last.loop(), id);
    if (load == kNone) continue;
    Loop rest = *last.loop();
    Loop gather = split_off(program, rest, load);
    const bool reads_more = contains(rest.buffers_of(OpKind::Load), id);
    const int first = reads_more || readers.size() == 1 ? readers.back() : readers.end()[-2];
    if (!could_overwrite(program, reads_more ? &rest : program.nodes[first].plain_loop(), id) ||
        !can_move(program, accessors, gather, first, readers.back())) {
      program.buffers.pop_back();
      continue;
    }
    last.work = std::move(rest);
    gathers.emplace(first, Node{std::move(gather), last.origins});
  }
  for (auto gather = gathers.rbegin(); gather != gathers.rend(); ++gather)
    program.nodes.insert(program.nodes.begin() + gather->first, std::move(gather->second));
  return program;
}

}  // namespace fw
