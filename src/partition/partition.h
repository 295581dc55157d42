#pragma once

#include "lower/aten_graph.h"
#include "lower/lower.h"
#include "tiling/target.h"

// Chooses what a forward keeps for its backward, and what the backward computes again.
namespace fw {

// What tracing says of a graph that holds a forward and its backward.
struct JointGraph {
  enum class Phase : uint8_t {
    Forward,
    Checkpointed,  // It is in the forward, and the user wants it recomputed.
    Either,        // Only the backward needs it, but the forward could compute it.
    Backward,
  };

  AtenGraph graph;
  std::vector<Phase> phases;  // Indexed by node.
  // These three hold ids of values.
  std::vector<int> tangents;
  std::vector<int> gradients;
  std::vector<int> must_save;
  // What may be saved, as a share of what is saved by default.
  double budget = 1;
};

// Values of the backward that are multiples of one scalar tangent. The forward computes them for a
// tangent of 1, and the backward only scales them.
struct EarlyGradients {
  int tangent;
  std::vector<int> values;
};

struct Partition {
  struct Saved {
    int value;
    bool is_saved_by_eager = false;  // If not, eager lets the user change it before the backward.
    // A Bool may be kept as bits, with its dimensions in this order, and an integer in fewer bytes.
    bool in_bits = false;
    std::vector<int> order = {};
    std::optional<DType> narrowed = {};
  };
  // What a recomputed operator need not reduce again.
  struct Temporary {
    int node;
    int ordinal;
    DType dtype;
    std::vector<int64_t> sizes;  // -1 - k stands for dimension k of the operator's first result.
  };

  std::vector<int> recomputed;  // Nodes that the backward may run.
  std::vector<Saved> saved;
  std::vector<Temporary> temporaries;
  // If this is set, the caller moves them into the forward and asks again.
  std::optional<EarlyGradients> early = {};
};

// `chunk_bytes` means the same as for work_in_chunks.
Partition partition(const JointGraph& joint, const Targets& targets, LoweringSettings settings,
                    std::optional<int64_t> chunk_bytes);

}  // namespace fw
