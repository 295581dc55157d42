#include "schedule/memory/in_place.h"

#include "ir/lifetimes.h"
#include "ir/rewrite.h"
#include "schedule/dependencies.h"
#include "schedule/fusion/recompute.h"
#include "support/containers.h"
#include "tiling/analysis/passes.h"

namespace fw {
namespace {

// The caller may catch the exception and go on, so it should find its tensors unchanged. On a GPU a
// failed check ends all work.
bool may_throw(const Loop& loop) {
  return loop.device == kCpu && std::ranges::any_of(loop.ops, &Op::may_raise);
}

bool can_update_in_place(const Node& node, BufferId old, BufferId next) {
  return !contains(Program::operands(node), old) ||
         (node.loop() != nullptr && can_overwrite(*node.loop(), old, next));
}

// Any other update may stand for an operator that leaves its argument alone.
bool mutates_in_eager(const Node& node) {
  return node.is<TritonCall>() || node.is<OpaqueCall>() || node.is<Wait>();
}

class Placer {
 public:
  explicit Placer(Program& program)
      : program_(program),
        graph_(program),
        pinned_(program.buffers.size()),
        may_be_kept_(program.buffers.size()),
        heir_(program.buffers.size(), kNone) {
    for (BufferId id = 0; id < count(program.buffers); ++id) {
      // Nothing tracks who reads a buffer through an alias, so neither of the two is overwritten.
      if (program.buffers[id].aliases != kNone)
        pinned_[id] = pinned_[program.buffers[id].aliases] = true;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_.node(id);
      if (node.loop() != nullptr && may_throw(*node.loop())) throwing_.push_back(id);
      if (node.call() == nullptr) continue;
      if (node.call()->is_custom_operator()) {
        for (const BufferId buffer : Program::operands(node)) may_be_kept_[buffer] = true;
        for (const BufferId buffer : node.writes()) may_be_kept_[buffer] = true;
      }
      if (!node.call()->is<ControlFlow>()) continue;
      // A body may hand back its inputs, or one tensor twice.
      for (const BufferId buffer : Program::operands(node)) pinned_[buffer] = true;
      for (const BufferId buffer : buffers_in(node.call()->results)) pinned_[buffer] = true;
    }
  }

  void run() {
    const std::vector<bool> escaping = program_.escaping();
    std::vector<bool> is_callers(program_.buffers.size());
    for (const Commit& commit : program_.commits) find_heir(commit, escaping, is_callers);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const BufferId next : graph_.writes(id)) {
        const BufferId old = program_.buffers[next].updates;
        if (old == kNone) continue;
        const bool is_free = graph_.writer(old) == kNone ? heir_[old] == next : !escaping[old];
        // A copy delays a collective less than other readers would.
        if (graph_.node(id).is<Collective>() && graph_.readers(old).size() > 1) continue;
        if (may_be_kept_[old] && !is_callers[next] && !mutates_in_eager(graph_.node(id))) continue;
        if (is_free && can_update_in_place(graph_.node(id), old, next)) take_over(id, old, next);
      }
    }
    for (const auto& [input, value] : program_.commits) {
      const Loop* loop = graph_.node(graph_.writer(value)).loop();
      if (program_.buffers[value].updates == kNone && loop != nullptr &&
          can_overwrite(*loop, input, value)) {
        take_over(graph_.writer(value), input, value);
      }
    }
    for (Node& node : std::move(graph_).into_order()) append_with_copies(std::move(node));
    const int before_copies = count(program_.nodes);
    for (const Node& node : program_.nodes) {
      for (const BufferId id : node.writes()) {
        if (program_.buffers[id].reuses != kNone) successor_[program_.buffers[id].reuses] = id;
      }
    }
    for (Commit& commit : program_.commits) copy_back(commit);
    keep_order_by_tokens(before_copies);
  }

 private:
  // An input may be updated in place only by the chain of versions that is committed to it.
  void find_heir(const Commit& commit, const std::vector<bool>& escaping,
                 std::vector<bool>& is_callers) {
    BufferId version = commit.value;
    while (program_.buffers[version].updates != commit.input) {
      version = program_.buffers[version].updates;
      if (version == kNone || escaping[version]) return;
    }
    heir_[commit.input] = version;
    for (version = commit.value; version != kNone; version = program_.buffers[version].updates)
      is_callers[version] = true;
  }

  void take_over(NodeId writer, BufferId old, BufferId next) {
    std::set<NodeId> readers = graph_.readers(old);
    readers.erase(writer);
    const auto can_go_first = [&](NodeId reader) { return graph_.allows({reader, writer}); };
    if (pinned_[old] || !std::ranges::all_of(readers, can_go_first)) return;
    for (const NodeId reader : readers) graph_.add({reader, writer});
    for (const NodeId check : throwing_) {
      const bool is_input = graph_.writer(old) == kNone;
      if (is_input && check != writer && can_go_first(check)) graph_.add({check, writer});
    }
    program_.buffers[next].reuses = old;
    pinned_[old] = true;
  }

  BufferId append_copy(BufferId source, BufferId reuses, const std::vector<int>& origins) {
    const Buffer& model = program_.buffers[source];
    const BufferId copy = program_.add(
        {.dtype = model.dtype, .device = model.device, .layout = model.layout, .reuses = reuses});
    program_.nodes.push_back(
        {copy_loop(program_.whole(source), program_.whole(copy), program_.buffers[copy]), origins});
    return copy;
  }

  void append_with_copies(Node node) {
    for (const BufferId next : node.writes()) {
      const BufferId old = program_.buffers[next].updates;
      if (old == kNone || program_.buffers[next].reuses != kNone) continue;
      const BufferId copy = append_copy(old, kNone, node.origins);
      program_.nodes.back().waits = node.waits;
      program_.buffers[next].updates = program_.buffers[next].reuses = copy;
    }
    for (const BufferId id : node.writes()) origins_[id] = node.origins;
    program_.nodes.push_back(std::move(node));
  }

  void copy_back(Commit& commit) {
    BufferId tenant = commit.input;
    while (successor_.contains(tenant)) tenant = successor_[tenant];
    if (tenant != commit.value)
      commit.value = append_copy(commit.value, tenant, origins_[commit.value]);
  }

  // Later passes reorder nodes. They see from `reuses` that readers go first, but not that a check
  // does, nor who may be reading through an alias what is copied over at the end.
  void keep_order_by_tokens(int before_copies) {
    Token token = 0;
    for (const Node& node : program_.nodes) {
      for (const Token used : node.signals) token = std::max(token, used + 1);
      for (const Token used : node.waits) token = std::max(token, used + 1);
    }
    const Token all_done = token++;
    const Storages storages(program_);
    std::vector<Token> checks;
    for (int position = 0; position < count(program_.nodes); ++position) {
      Node& node = program_.nodes[position];
      const auto is_callers = [&](BufferId id) { return storages.is_input(id); };
      if (std::ranges::any_of(node.writes(), is_callers)) extend(node.waits, checks);
      if (before_copies < count(program_.nodes))
        (position < before_copies ? node.signals : node.waits).push_back(all_done);
      if (program_.commits.empty() || node.loop() == nullptr || !may_throw(*node.loop())) continue;
      checks.push_back(token);
      node.signals.push_back(token++);
    }
  }

  Program& program_;
  Dependencies graph_;
  std::vector<bool> pinned_;
  std::vector<bool> may_be_kept_;  // It marks the buffers that a custom operator takes or gives.
  std::vector<BufferId> heir_;
  std::vector<NodeId> throwing_;
  std::map<BufferId, BufferId> successor_;
  std::map<BufferId, std::vector<int>> origins_;
};

}  // namespace

Program place_updates(Program program) {
  Placer(program).run();
  return program;
}

bool can_stand_for(const Buffer& old, const Buffer& next) {
  return old.dtype == next.dtype && old.device == next.device && old.aliases == kNone &&
         old.layout.numel() == next.layout.numel() && old.layout.is_dense_or_padded() &&
         next.layout.is_dense_or_padded() && old.layout.reach() == next.layout.reach();
}

bool can_overwrite(const Loop& loop, BufferId old, BufferId next) {
  if (may_throw(loop) || loop.is_tile_program()) return false;
  // With several sets of reduction axes, effects may run in different launches.
  const bool may_take_two_launches = reduced_axis_sets(loop).size() > 1;
  const AxisSet summed = loop.dot_axes();
  std::vector<bool> uses_old(loop.ops.size());
  const Op* store = plain_store(loop, next);
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (op.is(OpKind::Load) && op.buffer == old) {
      if (store == nullptr || op.in_bits || without_assumptions(op.index) != store->index ||
          store->index->axes != store->axes)
        return false;
      uses_old[value] = true;
    }
    for_each_input(op,
                   [&](ValueId input) { uses_old[value] = uses_old[value] || uses_old[input]; });
    if (!uses_old[value] || (store->axes | summed) == loop.all_axes()) continue;
    // Many threads load this element and one stores it, so only that one may use what it loaded.
    const bool is_beside_store = &op == store || (op.axes == store->axes && !may_take_two_launches);
    if (op.combines_axes() || op.may_raise() || (op.is_effect() && !is_beside_store)) return false;
  }
  return true;
}

}  // namespace fw
