#pragma once

#include "partition/partition.h"

// What it costs to keep each value of a joint graph, or to run each operator again. The lowered
// loops tell what is read, what fuses, and what is in memory anyway.
namespace fw {

// A tensor that is no view.
struct ValueCost {
  int maker = kNone;      // A node, or kNone for an input.
  double held_bytes = 0;  // The memory that keeping it takes from other uses.
  double write_ns = 0;    // 0 if the forward stores it anyway.
  double read_ns = 0;
  bool is_late = false;      // It cannot be known in the forward.
  bool is_unwanted = false;  // The user has asked not to keep it.
  bool is_overwritten = false;
  Partition::Saved form = {};
};

struct NodeCost {
  enum class Recompute : uint8_t {
    View,      // It is no work.
    Loops,     // It fuses.
    Call,      // Only a checkpoint or a budget has it run again.
    Never,     // It has an effect, or the user wants its result kept.
    Backward,  // It is no work of the forward.
  };
  struct Need {
    int value;
    bool is_loaded;  // A loop loads it, so that loop's time depends on where it comes from.
  };

  Recompute recompute = Recompute::View;
  double again_ns = 0;
  double temporary_bytes = 0;
  std::vector<Need> needs = {};
  std::vector<Partition::Temporary> temporaries = {};
};

struct PartitionCosts {
  std::vector<int> bases;  // For each value, the one that it is a view of, or itself.
  std::vector<ValueCost> values;
  std::vector<NodeCost> nodes;
  double call_ns = 0;       // The time of all calls, forward and backward.
  double bytes_per_ns = 1;  // The bandwidth of the device that holds most.
  bool is_on_cpu = false;   // The host is that device.
};

PartitionCosts find_costs(const JointGraph& joint, const Lowered& lowered, const Targets& targets,
                          std::optional<bool> generates_attention);

}  // namespace fw
