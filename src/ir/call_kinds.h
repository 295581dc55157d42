// What a call does, as far as passes need to know. Lowering fills this in from the operator.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/variants.h"

namespace fw {

// A call that is left to a tuned library on purpose. It holds on to none of its tensors.
struct LibraryCall {
  bool operator==(const LibraryCall&) const = default;
};

// It takes (left, right, ...), or (addend, left, right, ...).
struct MatmulCall : LibraryCall {
  bool has_addend = false;
  bool has_loop_form = false;  // It is a Gemm. With an addend, beta and alpha follow the operands.
  bool allows_tf32 = false;
  bool is_grouped = false;  // The ends of its groups follow the operands.
  bool is_scaled = false;   // It has the arguments of one of the two FP8 operators.

  bool operator==(const MatmulCall&) const = default;
};

// It takes (input, weight, ...), and its backward takes the result's gradient before those.
struct ConvolutionCall : LibraryCall {
  bool is_backward = false;
  bool is_transposed = false;

  bool operator==(const ConvolutionCall&) const = default;
};

// It takes (queries, keys, values, ...), and its backward takes the result's gradient before those.
struct AttentionCall : LibraryCall {
  bool is_backward = false;
  bool is_causal = false;
  bool has_heads_inside = false;  // The heads' dimension follows the sequence's.
  bool can_group_heads = false;   // Keys and values may have fewer heads than queries.
  bool has_bias = false;
  bool uses_mma_sync = false;  // Its kernels do so on any GPU.
  bool is_general = false;     // It is the kernel for all that the faster ones refuse.

  bool operator==(const AttentionCall&) const = default;
};

// An operator that has no lowering. The report calls it a fallback.
struct OpaqueCall {
  bool is_custom = false;         // It is not PyTorch's own, and may keep tensors.
  bool has_hidden_state = false;  // Its library works on the host too, or keeps plans.

  bool operator==(const OpaqueCall&) const = default;
};

// What the executor does itself, in place of calling the host. Arguments in brackets are lists.
enum class Builtin : uint8_t {
  None,
  Identity,      // (x): gives x, which lets it define a symbol.
  Join,          // ([parts]): gives the buffer that they are parts of.
  Invoke,        // ([inputs]): runs the body.
  Cond,          // (predicate, [inputs]): runs the first body or the second.
  While,         // ([carried], [constant]): runs the second body while the first says so.
  StackedWhile,  // It does the same, but gives what was carried out of every step.
  Scan,          // ([carried], [sliced], [constant]): runs the body on each slice.
};

// A call for bookkeeping on the host, such as drawing seeds or scalar arithmetic.
struct HostCall {
  Builtin builtin = Builtin::None;

  bool operator==(const HostCall&) const = default;
};

struct ControlFlow : HostCall {
  std::vector<int> bodies = {};  // Indices among the programs compiled with this one.

  bool operator==(const ControlFlow&) const = default;
};

// A Triton kernel of the user's, which the executor launches itself.
struct TritonCall {
  bool operator==(const TritonCall&) const = default;
};

// ([inputs], ...): starts an operation of a process group. Only its Wait may read the results.
struct Collective {
  enum class Kind : uint8_t { AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast };

  Kind kind = Kind::AllReduce;
  int ranks = 1;
  std::string group = {};

  bool operator==(const Collective&) const = default;
};

// ([awaited], [held]): updates what a Collective wrote, or waits for one of the caller's.
struct Wait {
  bool operator==(const Wait&) const = default;
};

using CallKind = std::variant<LibraryCall, MatmulCall, ConvolutionCall, AttentionCall, OpaqueCall,
                              HostCall, ControlFlow, TritonCall, Collective, Wait>;

struct Hazards {
  // Either of these keeps a call out of CUDA graphs.
  bool is_tagged_unsafe = false;
  bool is_random = false;
  // A custom operator in a process with peers keeps its place among collectives.
  bool may_communicate = false;

  bool operator==(const Hazards&) const = default;
};

// These convert to and from the text IR's words.
std::string_view name_of(Builtin builtin);
std::optional<Builtin> builtin_named(std::string_view name);
std::string_view name_of(Collective::Kind kind);
std::optional<Collective::Kind> collective_named(std::string_view name);
// Gives the word that starts a call's statement, and the one after its "as", if any.
std::pair<std::string_view, std::string_view> words_of(const CallKind& kind);
// Lists the flags of a kind and of its hazards, in the order of the text.
std::vector<std::pair<std::string_view, bool*>> flags_of(CallKind& kind, Hazards& hazards);

}  // namespace fw
