#include "schedule/fusion/equal_loops.h"

#include <map>
#include <numeric>
#include <utility>

#include "ir/lifetimes.h"
#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

// All results that live longer may take this share of the peak.
constexpr int64_t kPartsOfPeak = 6;
constexpr int kMostCompared = 8;

// Marks the buffers whose address matters. Any call but a library's may keep or change a tensor.
std::vector<bool> having_identity(const Program& program) {
  std::vector<bool> has_identity = program.tied_buffers();
  for (const BufferId id : buffers_in(program.outputs)) has_identity[id] = true;
  for (const Node& node : program.nodes) {
    if (node.call() == nullptr || node.call()->is<LibraryCall>()) continue;
    for (const BufferId id : program.reads(node)) has_identity[id] = true;
  }
  return has_identity;
}

bool computes_the_same(const Program& program, const Node& earlier, Loop later) {
  const BufferId result = earlier.writes()[0];
  for (Op& op : later.ops) {
    if (!op.is(OpKind::Store)) continue;
    if (program.buffers[op.buffer] != program.buffers[result]) return false;
    op.buffer = result;
  }
  return later == *earlier.loop();
}

}  // namespace

Program share_equal_loops(Program program) {
  const std::vector<bool> has_identity = having_identity(program);
  int64_t room = plan_memory(program).peak() / kPartsOfPeak;
  std::vector<BufferId> stand_ins(program.buffers.size());
  std::iota(stand_ins.begin(), stand_ins.end(), 0);
  std::vector<bool> is_shared(program.buffers.size());
  // The positions of earlier loops, keyed by their reads and their length.
  std::map<std::pair<std::vector<BufferId>, int>, std::vector<int>> similar_loops;
  for (Node& node : std::exchange(program.nodes, {})) {
    redirect(node, stand_ins);
    if (node.mutates()) similar_loops.clear();
    const auto writes = node.writes();
    if (node.loop() != nullptr && writes.size() == 1 && !has_identity[writes[0]] &&
        node.waits.empty() && node.signals.empty()) {
      std::vector<int>& similar = similar_loops[{Program::operands(node), node.loop()->size()}];
      const auto equal = std::ranges::find_if(similar, [&](int position) {
        return computes_the_same(program, program.nodes[position], *node.loop());
      });
      const BufferId earlier = equal == similar.end() ? kNone : program.nodes[*equal].writes()[0];
      const int64_t bytes = program.buffers[writes[0]].bytes(traced_size);
      if (earlier != kNone && (is_shared[earlier] || bytes <= room)) {
        room -= is_shared[earlier] ? 0 : bytes;
        is_shared[earlier] = true;
        stand_ins[writes[0]] = earlier;
        extend(program.nodes[*equal].origins, node.origins);
        sort_unique(program.nodes[*equal].origins);
        continue;
      }
      if (earlier == kNone) similar.push_back(count(program.nodes));
      if (count(similar) > kMostCompared) similar.erase(similar.begin());
    }
    program.nodes.push_back(std::move(node));
  }
  return program;
}

}  // namespace fw
