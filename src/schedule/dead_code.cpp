#include "schedule/dead_code.h"

#include <utility>

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

// Tracing is often wrong about results that nothing uses, so the executor should not look at them.
void forget_unused_results(Call& call, const std::vector<Buffer>& buffers,
                           const std::function<bool(BufferId)>& is_dead,
                           const std::vector<Expr>& needed_symbols) {
  for (auto result = call.results.rbegin(); result != call.results.rend(); ++result) {
    const BufferId id = result->view.buffer;
    if (!result->is(Argument::Kind::Tensor) || !is_dead(id)) continue;
    Argument unused = std::exchange(*result, {});
    const auto still_bound = symbols_bound_by(call.results);
    std::vector<Expr> wanted = needed_symbols;
    collect_symbols(call.results, wanted);
    const auto is_lost = [&](Expr s) { return contains(wanted, s) && !contains(still_bound, s); };
    const auto is_its_view = [&](BufferId other) { return buffers[other].aliases == id; };
    if (std::ranges::any_of(symbols_bound_by({unused}), is_lost) ||
        std::ranges::any_of(buffers_in(call.results), is_its_view)) {
      *result = std::move(unused);
    }
  }
}

}  // namespace

Loop without_stores(const Loop& loop, const std::function<bool(BufferId)>& is_dead) {
  return canonical(rewritten(loop, [&](ValueId, Op& op) {
    return op.is(OpKind::Store) && is_dead(op.buffer) ? std::optional(kNone) : std::nullopt;
  }));
}

Program remove_dead_code(Program program) {
  std::vector<bool> needed = program.escaping();
  std::vector<Expr> needed_symbols;
  collect_symbols(program.outputs, needed_symbols);
  const auto input_symbols = symbols_bound_by(program.inputs);
  const auto is_dead = [&](BufferId id) { return !needed[id]; };
  const auto defines_needed_symbol = [&](const Call& call) {
    return std::ranges::any_of(symbols_bound_by(call.results), [&](Expr symbol) {
      return contains(needed_symbols, symbol) && !contains(input_symbols, symbol);
    });
  };

  std::vector<Node> alive;
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    const auto writes = node->writes();
    const bool is_needed = node->has_effect() || !std::ranges::all_of(writes, is_dead) ||
                           (node->call() != nullptr && defines_needed_symbol(*node->call()));
    if (!is_needed) continue;
    if (node->loop() != nullptr && std::ranges::any_of(writes, is_dead)) {
      node->work = without_stores(*node->loop(), is_dead);
    }
    if (auto* call = std::get_if<Call>(&node->work)) {
      forget_unused_results(*call, program.buffers, is_dead, needed_symbols);
    }
    for (const BufferId id : program.reads(*node)) needed[id] = true;
    for (const Expr symbol : program.symbols(*node)) push_unique(needed_symbols, symbol);
    alive.push_back(std::move(*node));
  }
  program.nodes.assign(std::make_move_iterator(alive.rbegin()),
                       std::make_move_iterator(alive.rend()));
  return program;
}

}  // namespace fw
