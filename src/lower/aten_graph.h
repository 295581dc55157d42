#pragma once

#include "ir/program.h"
#include "support/containers.h"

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

  bool operator==(const AtenArgument&) const = default;
};

template <class Visit>
void for_each_value(const std::vector<AtenArgument>& arguments, const Visit& visit) {
  for (const AtenArgument& argument : arguments) {
    if (argument.value != kNone) visit(argument.value);
    for_each_value(argument.items, visit);
  }
}

struct AtenNode {
  Origin origin;  // Its `op` is a name such as "aten.add.Tensor".
  int callee = 0;
  Call::Effect effect = Call::Effect::None;
  bool is_host_call = false;
  std::vector<AtenArgument> arguments;  // All that the schema has, with defaults filled in.
  std::vector<std::string> keywords;    // Names of the last arguments.
  std::vector<int> results;             // A value for each leaf, or kNone.
  // Values that it changes in place, before and after. Its arguments are views of the latter.
  std::vector<std::pair<int, int>> mutations;
  Builtin builtin = Builtin::None;
  std::vector<int> bodies;
  // It must run after these values are computed, and after these nodes.
  std::vector<int> after_values;
  std::vector<int> after_nodes;
  bool checks_sizes = false;  // Later nodes may rely on the ranges of symbols that it asserts.

  bool is_replayed = false;  // The backward draws its random numbers again, from the same state.
  bool needs_contiguous = false;
  Hazards hazards = {};
  // This is set for a user's kernel. Each result has the index of the argument that it updates, and
  // its storage in eager. Arguments that only share such a storage come last, with no result.
  std::optional<std::vector<std::pair<int, int>>> written;

  // The first argument of a collective or a wait is a list, with a tensor for each result.
  std::optional<Collective> collective = {};
  bool is_wait = false;
  bool may_share_call = false;    // Its group can run several such collectives as one.
  bool shares_next_call = false;  // It is in a bucket with the next node.
};

// The arguments of Layout::dense. With no order, a tensor lies as it was traced.
struct Arrangement {
  std::vector<int> order;
  int padding = 0;
};

struct AtenInput {
  int value = kNone;
  Arrangement arrangement;
  bool is_donated = false;  // It means the same as in a Buffer.
  bool is_static = false;   // As a rule it has the same address in every call.
  bool is_mutated = false;  // The user's code changes it: in this graph, or right after it has run.
};

struct AtenGraph {
  std::vector<AtenValue> values;
  std::vector<AtenInput> inputs;
  std::vector<AtenNode> nodes;
  std::vector<AtenArgument> outputs;
  // Later outputs go only to the backward graph, so their layouts are ours to choose.
  int visible_outputs = 0;
  bool deterministic = false;         // torch.use_deterministic_algorithms.
  bool fills_empty = false;           // Eager then puts NaN or the largest integer in `empty`.
  DType default_float = DType::F32;   // torch.get_default_dtype.
  bool saturates_e4m3 = false;        // What eager's cast does with a number that is too large.
  bool keeps_output_offsets = false;  // AOTAutograd needs the outputs to have eager's offsets.
  // These depend on data, so tracing checked nothing of them.
  std::vector<int64_t> unguarded_symbols;
  std::vector<int> constants;  // They mean the same as in a Program.
  std::vector<AtenGraph> bodies;

  [[nodiscard]] bool depends_on_data(Expr size) const {
    std::vector<Expr> symbols;
    collect_symbols(size, symbols);
    return std::ranges::any_of(symbols,
                               [&](Expr s) { return contains(unguarded_symbols, s->number); });
  }
};

// The host's table starts with these.
enum class HostFunction : uint8_t {
  DrawSeeds,       // (count, device)
  ScalarToTensor,  // (number)
  Nonzero,         // (mask): a row of positions for each dimension.
  CheckPosition,   // (position, size): raises unless it lies in [0, size).
  CheckLength,     // (length, promised): raises unless they are equal.
  Addmm,           // (bias, left, right, beta, alpha)
  AddmmInPlace,    // (total, left, right, beta, alpha): in place.
  Wait,            // ([awaited], [held])
  AsComplex,       // (pairs): views them as complex numbers.
  Mm,              // (left, right)
};

}  // namespace fw
