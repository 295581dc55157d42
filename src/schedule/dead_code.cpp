#include "schedule/dead_code.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {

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
    for (const BufferId id : program.reads(*node)) needed[id] = true;
    for (const Expr symbol : program.symbols(*node)) push_unique(needed_symbols, symbol);
    alive.push_back(std::move(*node));
  }
  program.nodes.assign(std::make_move_iterator(alive.rbegin()),
                       std::make_move_iterator(alive.rend()));
  return program;
}

}  // namespace fw
