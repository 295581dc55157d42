#include "driver/program_cache.h"

#include "ir/parser.h"
#include "ir/printer.h"
#include "support/containers.h"
#include "support/disk_cache.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr auto kNamespace = disk_cache::Namespace::Programs;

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

std::optional<Program> recall_program(const std::string& key) {
  const auto stored = disk_cache::load(kNamespace, key);
  return stored ? std::optional(parse_program(*stored)) : std::nullopt;
}

bool remember_program(const std::string& key, const Program& program) {
  const std::string text = to_text(program);
  try {
    if (!is_same(parse_program(text), program)) return false;
  } catch (const Error&) {
    return false;  // The parser has limits, such as on nesting, that a program need not keep to.
  }
  disk_cache::store(kNamespace, key, text);
  return true;
}

}  // namespace fw
