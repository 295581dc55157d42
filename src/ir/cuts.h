#pragma once

#include "ir/program.h"

// Which parts of a program a CUDA graph can hold.
namespace fw {

enum class Capture : uint8_t { Never, IfLaunchBound, Always };

// A cut is a CUDA graph break. This says why a node has to run outside the graph.
enum class Cut : uint8_t {
  None,
  Cpu,
  DeviceCopy,
  DataDependent,
  ControlFlow,
  TaggedUnsafe,
  CustomOperator,
  Random,
  Effect,
  Foreign,
  HiddenState,
};
std::string_view name_of(Cut cut);
std::string_view describe(Cut cut);

// Gives each node's cut. The members of a pack share theirs.
std::vector<Cut> find_cuts(const Program& program, Capture capture);

// Attention takes and gives a seed that is unused without dropout. It may be anywhere, or absent.
bool passes_unused_seeds(const Node& node);

// The nodes in [first, end), all on one GPU.
struct CaptureRange {
  int first;
  int end;
  DeviceId device;
};
std::vector<CaptureRange> ranges_between(const Program& program, const std::vector<Cut>& cuts);

// The time that a capture range takes when its nodes are launched one by one.
struct LaunchTimes {
  double host_ns = 0;
  double gpu_ns = 0;

  bool has_calls = false;

  // The host has guards and the caller's code to run too. A graph with library calls is given
  // less of that benefit, since it needs their workspace anew.
  [[nodiscard]] bool is_launch_bound() const { return gpu_ns < (has_calls ? 2 : 3) * host_ns; }
  // A whole model's launches miss the host's caches, and take up to six times their estimates.
  [[nodiscard]] bool may_wait_for_host() const { return gpu_ns < 16 * host_ns; }
};
// The estimates of a program's GPU nodes, in a form that the runtime can scale to other sizes.
struct LaunchCosts {
  struct Entry {
    double host_ns = 0;
    double fixed_ns = 0;
    double ns_per_unit = 0;
    Expr units = 0;
    bool is_call = false;
  };

  std::vector<Entry> nodes;
  double bytes_per_ns = 1;

  [[nodiscard]] LaunchTimes times_of(CaptureRange range,
                                     const SizeOf& value_of = traced_size) const;
};

}  // namespace fw
