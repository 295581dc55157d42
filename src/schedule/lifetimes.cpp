#include "schedule/lifetimes.h"

#include "support/containers.h"

namespace fw {

std::vector<std::vector<BufferId>> last_uses(const Program& program) {
  std::vector<bool> needed_later(program.buffers.size());
  for (const BufferId id : buffers_in(program.outputs)) needed_later[id] = true;
  std::vector<std::vector<BufferId>> dying(program.nodes.size());
  for (int position = count(program.nodes) - 1; position >= 0; --position) {
    const Node& node = program.nodes[position];
    std::vector<BufferId> used = program.reads(node);
    for (const BufferId id : node.writes()) {
      used.push_back(id);
      if (program.buffers[id].reuses != kNone) used.push_back(program.buffers[id].reuses);
    }
    for (const BufferId id : used) {
      if (!needed_later[id]) dying[position].push_back(id);
      needed_later[id] = true;
    }
  }
  return dying;
}

}  // namespace fw
