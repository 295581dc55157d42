#include "driver/program_cache.h"

#include <sstream>

#include "ir/parser.h"
#include "ir/printer.h"
#include "support/containers.h"
#include "support/disk_cache.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr auto kShelf = disk_cache::Shelf::Programs;
constexpr std::string_view kEndOfOrders = "program\n";

// The text leaves out the buffers that nothing uses.
bool is_same(const Program& parsed, const Program& program) {
  const auto is_kept = [&](BufferId id) {
    return id < count(parsed.buffers) && parsed.buffers[id] == program.buffers[id];
  };
  const auto rest = [](const Program& p) {
    return std::tie(p.inputs, p.nodes, p.commits, p.outputs, p.origins, p.constants);
  };
  return std::ranges::all_of(program.buffers_in_use(), is_kept) && rest(parsed) == rest(program);
}

}  // namespace

// An entry has a line for each output's order, and then the program.
std::optional<Scheduled> recall_program(const std::string& key) {
  const auto stored = disk_cache::load(kShelf, key);
  if (!stored) return std::nullopt;
  const size_t end = stored->find(kEndOfOrders);
  Scheduled scheduled{parse_program(std::string_view(*stored).substr(end + kEndOfOrders.size())),
                      {}};
  std::istringstream lines(stored->substr(0, end));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream dims(line);
    std::vector<int>& order = scheduled.output_orders.emplace_back();
    for (int dim = 0; dims >> dim;) order.push_back(dim);
  }
  return scheduled;
}

bool remember_program(const std::string& key, const Scheduled& scheduled) {
  const std::string text = to_text(scheduled.program);
  try {
    if (!is_same(parse_program(text), scheduled.program)) return false;
  } catch (const Error&) {
    return false;  // The parser has limits, such as on nesting, that a program need not keep to.
  }
  const auto line_of = [](const std::vector<int>& order) { return join(order, " ") + "\n"; };
  disk_cache::store(kShelf, key,
                    cat(join(scheduled.output_orders, "", line_of), kEndOfOrders, text));
  return true;
}

}  // namespace fw
