// Times the scheduler on graphs of growing size, for an H100. It fails unless ten times the nodes
// cost at most 15 times the time and the memory, and 10,000 nodes take under half a second.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "driver/passes.h"
#include "ir/builder.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kSide = 1024;
constexpr std::array kSizes = {1000, 10'000, 100'000};
constexpr int kRounds = 5;

class Graph {
 public:
  BufferId input() {
    const BufferId id = buffer(kSide);
    program.inputs.push_back(Argument::of(program.whole(id)));
    return id;
  }
  void output(BufferId id) { program.outputs.push_back(Argument::of(program.whole(id))); }

  // The kind of operation varies, so that no two neighbours are equal.
  BufferId combine(BufferId a, BufferId b) {
    constexpr std::array kKinds = {OpKind::Add, OpKind::Mul, OpKind::Sub, OpKind::Max, OpKind::Min};
    LoopBuilder builder(0, {kSide * kSide});
    const Expr at = builder.loop().axis(0);
    const OpKind kind = kKinds[program.nodes.size() % kKinds.size()];
    return store(builder, builder.apply(kind, load(builder, a, at), load(builder, b, at)), at);
  }

  BufferId product(BufferId a, BufferId b) {
    const BufferId result = buffer(kSide);
    program.nodes.push_back(
        {Call{.name = "mm",
              .arguments = {Argument::of(program.whole(a)), Argument::of(program.whole(b))},
              .results = {Argument::of(program.whole(result))}}});
    return result;
  }

  BufferId centered(BufferId a) {
    LoopBuilder builder(0, {kSide, kSide});
    const Expr at = builder.loop().axis(0) * kSide + builder.loop().axis(1);
    const ValueId x = load(builder, a, at);
    const ValueId sum = builder.add({.kind = OpKind::Reduce,
                                     .dtype = DType::F32,
                                     .combine = Combine::Sum,
                                     .args = {x, kNone, kNone},
                                     .axes = axis_bit(1)});
    return store(builder, builder.apply(OpKind::Sub, x, sum), at);
  }

  [[nodiscard]] int size() const { return count(program.nodes); }

  Program program;

 private:
  BufferId buffer(int64_t columns) {
    return program.add({.device = 0, .layout = Layout::contiguous({kSide, columns})});
  }
  static ValueId load(LoopBuilder& builder, BufferId id, Expr at) {
    return builder.add({.kind = OpKind::Load, .dtype = DType::F32, .buffer = id, .index = at});
  }
  BufferId store(LoopBuilder& builder, ValueId value, Expr at) {
    const BufferId result = buffer(kSide);
    builder.add({.kind = OpKind::Store,
                 .dtype = DType::F32,
                 .args = {value, kNone, kNone},
                 .buffer = result,
                 .index = at,
                 .axes = at->axes});
    program.nodes.push_back({std::move(builder).finish()});
    return result;
  }
};

void chain(Graph& graph, int nodes) {
  const BufferId other = graph.input();
  BufferId x = graph.input();
  while (graph.size() < nodes) x = graph.combine(x, other);
  graph.output(x);
}

// Every branch reads one computed tensor.
void wide(Graph& graph, int nodes) {
  const BufferId shared = graph.product(graph.input(), graph.input());
  while (graph.size() < nodes) {
    const BufferId own = graph.input();
    graph.output(graph.combine(graph.combine(shared, own), own));
  }
}

// Recomputing every producer in its consumers would double the work at each rung.
void ladder(Graph& graph, int nodes) {
  const BufferId other = graph.input();
  BufferId x = graph.input();
  while (graph.size() < nodes) x = graph.combine(graph.combine(x, other), graph.combine(other, x));
  graph.output(x);
}

void layers(Graph& graph, int nodes) {
  BufferId x = graph.input();
  while (graph.size() < nodes) {
    const BufferId y = graph.product(graph.centered(x), graph.input());
    x = graph.combine(x, graph.combine(graph.combine(y, y), y));
  }
  graph.output(x);
}

struct Cost {
  double seconds = 0;
  double megabytes = 0;
  int launches = 0;
};

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

Cost schedule(void (*build)(Graph&, int), int nodes) {
  const Targets targets{Target::cpu(1, 32), Target::h100()};
  const double before = peak_megabytes();
  Graph graph;
  build(graph, nodes);
  const auto start = std::chrono::steady_clock::now();
  Trace trace(false);
  UserFusion spliced;
  const Program program =
      run_passes(std::move(graph.program), "fuse", {.fusion = {targets}}, trace, spliced);
  return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
          peak_megabytes() - before,
          static_cast<int>(std::ranges::count(program.nodes, false, &Node::is_packed))};
}

// In a process of its own, which starts with no memory in use.
Cost schedule_apart(void (*build)(Graph&, int), int nodes) {
  std::array<int, 2> ends{};
  Cost cost;
  if (pipe(ends.data()) != 0) std::abort();
  if (fork() == 0) {
    cost = schedule(build, nodes);
    _exit(write(ends[1], &cost, sizeof cost) == sizeof cost ? 0 : 1);
  }
  close(ends[1]);
  if (read(ends[0], &cost, sizeof cost) != sizeof cost) std::abort();
  close(ends[0]);
  wait(nullptr);
  return cost;
}

// The median run of each size. A shared machine changes speed from second to second, so the sizes
// take turns, and the best run would flatter the short ones.
std::array<Cost, kSizes.size()> measure(void (*build)(Graph&, int)) {
  std::array<std::vector<Cost>, kSizes.size()> runs;
  for (int round = 0; round < kRounds; ++round) {
    for (const int size : {0, 1, 0, 1, 0, 2})
      runs[size].push_back(schedule_apart(build, kSizes[size]));
  }
  std::array<Cost, kSizes.size()> medians;
  std::ranges::transform(runs, medians.begin(), [](std::vector<Cost> costs) {
    std::ranges::sort(costs, {}, &Cost::seconds);
    return costs[costs.size() / 2];
  });
  return medians;
}

}  // namespace
}  // namespace fw

int main() {
  bool holds = true;
  std::printf("%-8s %8s %9s %9s %9s\n", "graph", "nodes", "seconds", "MB", "launches");
  for (const auto& [name, build] : {std::pair("chain", &fw::chain),
                                    {"wide", &fw::wide},
                                    {"ladder", &fw::ladder},
                                    {"layers", &fw::layers}}) {
    const auto costs = fw::measure(build);
    for (size_t size = 0; size < costs.size(); ++size) {
      const int nodes = fw::kSizes[size];
      const fw::Cost& cost = costs[size];
      const bool scales = size == 0 || (cost.seconds <= 15 * costs[size - 1].seconds &&
                                        cost.megabytes <= 15 * costs[size - 1].megabytes);
      const bool is_good = scales && (nodes != 10'000 || cost.seconds < 0.5);
      std::printf("%-8s %8d %9.3f %9.1f %9d%s\n", name, nodes, cost.seconds, cost.megabytes,
                  cost.launches, is_good ? "" : "  too much");
      std::fflush(stdout);
      holds &= is_good;
    }
  }
  return holds ? 0 : 1;
}
