#include "lower/storage_offsets.h"

#include <numeric>

namespace fw {
namespace {

// Gives the index of an operator's absolute storage offset among its arguments, or kNone.
int offset_argument(const std::string& op) {
  if (op.starts_with("aten.as_strided_scatter.")) return 4;
  return op.starts_with("aten.as_strided") ? 3 : kNone;
}

}  // namespace

bool inherits_storage(const std::string& op) {
  return std::ranges::any_of(std::array{"aten.copy.", "aten.slice_scatter.", "aten.select_scatter.",
                                        "aten.diagonal_scatter.", "aten.as_strided_scatter."},
                             [&](const char* name) { return op.starts_with(name); });
}

std::vector<bool> absolutely_addressed(const AtenGraph& graph) {
  std::vector<int> originals(graph.values.size());
  std::iota(originals.begin(), originals.end(), 0);
  std::vector<bool> is_absolute(graph.values.size());
  const auto storage_of = [&](int value) {
    return value == kNone ? kNone : graph.values[value].storage;
  };
  for (const AtenNode& node : graph.nodes) {
    const int storage = node.arguments.empty() ? kNone : storage_of(node.arguments[0].value);
    if (storage == kNone) continue;
    if (inherits_storage(node.origin.op))
      originals[storage_of(node.results[0])] = originals[storage];
    const int offset = offset_argument(node.origin.op);
    if (offset != kNone && node.arguments.at(offset) != AtenArgument())
      is_absolute[originals[storage]] = true;
  }
  if (!graph.keeps_output_offsets) return is_absolute;
  // AOTAutograd rebuilds a view of a mutated input at the offset of the output that stands for it.
  const std::vector visible(graph.outputs.begin(), graph.outputs.begin() + graph.visible_outputs);
  for_each_value(visible, [&](int value) {
    const int storage = storage_of(value);
    if (storage != kNone && originals[storage] != storage) is_absolute[originals[storage]] = true;
  });
  return is_absolute;
}

}  // namespace fw
