#pragma once

#include "ir/program.h"

// A traced graph as plain data: what Python hands over.
namespace fw {

// What tracing knows about one tensor or size.
struct AtenValue {
  std::optional<Expr> size;  // Set if the value is an integer; then nothing else is.
  DType dtype = DType::Object;
  DeviceId device = kCpu;
  Layout layout;
  Expr storage_offset;
  int storage = kNone;  // Equal for tensors that share memory.
};

// A literal, a reference to a value, or a list of those.
struct AtenArgument {
  Argument literal;  // For a list, only its kind is set.
  int value = kNone;
  std::vector<AtenArgument> items;
};

struct AtenNode {
  Origin origin;  // Its `op` is a name such as "aten.add.Tensor".
  int callee = 0;
  Call::Effect effect = Call::Effect::None;
  bool is_service = false;
  std::vector<AtenArgument> arguments;  // All of the schema's, defaults filled in.
  std::vector<std::string> keywords;    // Names of the last arguments.
  std::vector<int> results;             // A value for each leaf, or kNone.
};

struct AtenInput {
  int value = kNone;
  // If not empty, the tensor arrives dense in this order of dimensions, not as it was traced.
  std::vector<int> order;
};

struct AtenGraph {
  std::vector<AtenValue> values;
  std::vector<AtenInput> inputs;
  std::vector<AtenNode> nodes;
  std::vector<AtenArgument> outputs;
  // Later outputs go only to the backward graph, so their layouts are ours to choose.
  int visible_outputs = 0;
  bool deterministic = false;  // torch.use_deterministic_algorithms.
  // Host functions: draw_seeds(count, device) and scalar_to_tensor(number).
  int draw_seeds = 0;
  int scalar_to_tensor = 0;
};

}  // namespace fw
