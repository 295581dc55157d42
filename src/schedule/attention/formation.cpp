#include "schedule/attention/formation.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <utility>
#include "ir/gemm.h"
#include "schedule/attention/block_masks.h"
#include "schedule/attention/merging.h"
#include "schedule/attention/neighbours.h"
#include "schedule/attention/score_web.h"
#include "schedule/dead_code.h"
#include "schedule/dependencies.h"
#include "support/containers.h"
#include "tiling/estimate.h"

namespace fw {
namespace {

// Fewer scores cost less to store than their kernels cost to compile.
constexpr int64_t kFewestScores = 1 << 18;
constexpr int kItemsPerSm = 3;

class Formation {
 public:
  Formation(Program& program, const Targets& targets, std::optional<bool> generates)
      : program_(program), targets_(targets), generates_(generates) {}

  std::vector<ScoreWeb> find_webs() {
    const BufferUses uses(program_);
    writers_ = writing_loops(program_.nodes, count(program_.buffers));

    std::vector<ScoreWeb> webs;
    std::vector<bool> is_taken(program_.nodes.size());
    for (int seed = 0; seed < count(program_.nodes) && generates_ != false; ++seed) {
      if (is_taken[seed] || !may_be_seed(program_.nodes[seed])) continue;
      const Target& target = targets_.of(program_.device_of(program_.nodes[seed]));
      auto web = find_score_web(program_, uses, seed, target.is_gpu ? kItemsPerSm * target.sms : 0);
      if (!web) continue;
      std::vector<int> taken = web->members;
      for (const ScoreWeb::Consumer& consumer : web->consumers) taken.push_back(consumer.position);
      if (std::ranges::any_of(taken, [&](int position) -> bool { return is_taken[position]; }) ||
          !pays(*web, taken))
        continue;
      for (const int position : taken) is_taken[position] = true;
      webs.push_back(std::move(*web));
    }
    return webs;
  }

  // `group` lists the tile programs of one web.
  void merge(Dependencies& graph, const std::vector<NodeId>& group) const {
    for (auto later = group.begin(); later != group.end(); ++later) {
      for (auto earlier = group.begin(); earlier != later && graph.exists(*later); ++earlier) {
        if (!graph.exists(*earlier) || graph.rank(*earlier) > graph.rank(*later) ||
            graph.has_detour(*earlier, *later))
          continue;
        if (auto loop = merged(*graph.node(*earlier).loop(), *graph.node(*later).loop()))
          graph.merge(*earlier, *later,
                      joined(std::move(*loop), graph.node(*earlier), graph.node(*later)), *later);
      }
    }
  }

 private:
  [[nodiscard]] bool may_be_seed(const Node& node) const {
    const auto gemm = Gemm::of(node.call());
    if (!gemm) return node.is_tile_program();
    // A CPU's library multiplies halves faster than our float32 registers could.
    const Buffer& result = program_.buffers[gemm->result.buffer];
    return generates_ == true || (gemm->result.numel()->hint >= kFewestScores &&
                                  (result.device != kCpu || result.dtype == DType::F32));
  }

  [[nodiscard]] double time_of(const Loop& loop) const {
    return time_of_tile_program(loop, program_.buffers, targets_);
  }

  [[nodiscard]] std::optional<Loop> merged(const Loop& earlier, const Loop& later) const {
    auto loop = merge_tile_programs(earlier, later);
    return loop && time_of(*loop) < time_of(earlier) + time_of(later) ? loop : std::nullopt;
  }

  [[nodiscard]] bool pays(const ScoreWeb& web, const std::vector<int>& replaced) const {
    std::vector<Loop> loops;
    for (const ScoreWeb::Consumer& consumer : web.consumers) {
      const Loop& own = *consumer.nodes[0].loop();
      if (std::isinf(time_of(own))) return false;
      const bool is_merged = std::ranges::any_of(loops, [&](Loop& earlier) {
        auto loop = merged(earlier, own);
        if (loop) earlier = std::move(*loop);
        return loop.has_value();
      });
      if (!is_merged) loops.push_back(own);
    }
    if (generates_ == true || program_.nodes[web.members[0]].is_tile_program()) return true;
    // The loops between the matmuls would fuse: they move each tile once, and skip none.
    const Target& target = targets_.of(loops[0].device);
    const Buffer& scores = program_.buffers[program_.nodes[web.members[0]].writes()[0]];
    double gain = target.launch_ns;
    for (const int position : replaced) {
      const Node& node = program_.nodes[position];
      if (node.call() != nullptr) {
        gain += estimate(program_, node, target).ns +
                traffic_of(scores.layout, scores.dtype) / target.bytes_per_ns;
        continue;
      }
      for (const Op& op : node.loop()->ops) {
        if (!op.is_access() && !op.is(OpKind::Cast) && !op.is_product())
          gain += info(op.kind).cost * static_cast<double>(node.loop()->points(op.support)->hint) /
                  target.ops_per_ns;
      }
    }
    for (const Loop& loop : loops)
      gain -= time_of(with_blocks_skipped(program_, writers_, loop).back());
    return gain > 0;
  }

  Program& program_;
  const Targets& targets_;
  std::optional<bool> generates_;
  std::vector<const Loop*> writers_;
};

}  // namespace

Program form_tile_programs(Program program, const Targets& targets, std::optional<bool> generates) {
  Formation formation(program, targets, generates);
  std::vector<ScoreWeb> webs = formation.find_webs();
  if (webs.empty()) return program;
  std::map<int, std::pair<int, std::vector<Node>*>>
      replacements;  // Each has its web and its nodes.
  for (int web = 0; web < count(webs); ++web) {
    for (const int member : webs[web].members) replacements[member] = {web, nullptr};
    for (ScoreWeb::Consumer& consumer : webs[web].consumers)
      replacements[consumer.position] = {web, &consumer.nodes};
  }
  std::vector<std::vector<NodeId>> groups(webs.size());
  int position = 0;
  for (Node& node : std::exchange(program.nodes, {})) {
    const auto found = replacements.find(position++);
    if (found == replacements.end()) {
      program.nodes.push_back(std::move(node));
    } else if (const auto& [web, nodes] = found->second; nodes != nullptr) {
      groups[web].push_back(count(program.nodes));
      extend(program.nodes, *nodes);
    }
  }
  Dependencies graph(program);
  for (const std::vector<NodeId>& group : groups) formation.merge(graph, group);
  program.nodes = std::move(graph).into_order();
  return program;
}

FormedScores find_formed_scores(Program program, const Targets& targets,
                                std::optional<bool> generates) {
  FormedScores found{std::vector<bool>(program.buffers.size()),
                     std::vector<bool>(program.buffers.size())};
  const auto has_scores = [](const Node& node) {
    return node.is_tile_program() || node.is<MatmulCall>();
  };
  if (std::ranges::none_of(program.nodes, has_scores)) return found;
  program = remove_dead_code(std::move(program));
  const auto mark_operands = [&](const Node& node) {
    for (const BufferId id : multiplied_buffers(*node.loop())) found.is_operand[id] = true;
  };
  for (const ScoreWeb& web : Formation(program, targets, generates).find_webs()) {
    // A random operator does not run again, so its result would have to be saved.
    const auto draws = [&](int member) {
      const Loop* loop = program.nodes[member].loop();
      return loop != nullptr && std::ranges::count(loop->ops, OpKind::Random, &Op::kind) > 0;
    };
    if (std::ranges::any_of(web.members, draws)) continue;
    for (const int member : web.members)
      found.is_unstored[program.nodes[member].writes()[0]] = true;
    for (const ScoreWeb::Consumer& consumer : web.consumers) mark_operands(consumer.nodes[0]);
  }
  for (const Node& node : program.nodes) {
    if (node.is_tile_program()) mark_operands(node);
  }
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    if (node->loop() == nullptr || !is_copy(*node->loop()) || !found.is_operand[node->writes()[0]])
      continue;
    found.is_operand[node->writes()[0]] = false;
    found.is_operand[Program::operands(*node)[0]] = true;
  }
  return found;
}

}  // namespace fw
