#include "driver/traced_inputs.h"
#include "lower/storage_offsets.h"

namespace fw {
Preconditions preconditions_of(const AtenGraph& graph, const Program& program) {
  const std::vector<bool> is_absolute = absolutely_addressed(graph);
  std::vector<bool> is_committed(program.buffers.size());
  for (const Commit& commit : program.commits) is_committed[commit.input] = true;
  Preconditions found;
  for (int index = 0; index < count(graph.inputs) - count(graph.constants); ++index) {
    const AtenInput& input = graph.inputs[index];
    if (input.value == kNone || graph.values[input.value].storage == kNone) continue;
    const AtenValue& traced = graph.values[input.value];
    found.tensors.push_back(
        {index, is_native(traced.dtype), input.is_static,
         input.is_mutated || is_committed[program.inputs[index].view.buffer],
         is_absolute[traced.storage] ? traced.storage_offset.constant() : std::nullopt});
  }
  return found;
}

}  // namespace fw
