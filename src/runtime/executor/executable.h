#pragma once

#include "ir/cuts.h"
#include "ir/lifetimes.h"
#include "runtime/executor/user_launch.h"
#include "runtime/executor/variants.h"
#include "runtime/provider.h"

namespace fw {

class Replayer;

// What is checked after each launch.
struct Checks {
  bool completion = false;  // The GPU has finished it without an error.
  bool finite = false;
  bool values = false;  // The results are compared with the interpreter's.

  [[nodiscard]] bool any() const { return completion || finite || values; }
};

// A scheduled program as a flat list of instructions.
struct Executable {
  // Takes one input, or one result of a call.
  struct Receive {
    Argument expected;
    std::vector<int> binds;     // Indices of its number, sizes and strides that define a symbol.
    bool is_addressed = false;  // Our code relies on its layout, so that is checked.
  };

  struct Allocate {
    BufferId buffer;
  };
  struct Reuse {
    BufferId buffer;
    BufferId old;
  };
  // Reuses a donated input if nothing else holds it after all, and else allocates.
  struct Claim {
    BufferId buffer;
    BufferId old;
    Expr reach;
  };
  struct Member {
    std::vector<std::pair<BufferId, Expr>> buffers;
    std::vector<Expr> symbols;
  };
  struct RunKernel {
    int node;  // The first member's node.
    int kernel;
    std::vector<Member> members;
    bool is_sized_by_inputs;  // Its symbols have their values from the start.
  };
  struct RunCall {
    int node;
    std::vector<Receive> results;
    bool is_on_one_thread;
    bool takes_result;  // It can write into a tensor that is given. See Host::call_into.
  };
  struct RunUserKernel {
    int node;
    std::shared_ptr<UserLaunch> launch;
  };
  struct Free {
    BufferId buffer;
  };
  using Instruction = std::variant<Allocate, Reuse, Claim, RunKernel, RunCall, RunUserKernel, Free>;

  Program program;
  Devices devices;
  std::shared_ptr<KernelProvider> provider;
  std::vector<Receive> inputs;
  std::vector<Instruction> instructions;
  std::vector<std::shared_ptr<LaunchVariants>> kernels;  // No two have the same structure.
  int symbols = 0;
  std::vector<Expr> bound_symbols = {};  // The other symbols are 0 in a run.
  // The first instruction of each node that starts a launch, and then the number of instructions.
  std::vector<int> first_instructions = {};
  LaunchCosts launch_costs = {};              // They decide what is worth a CUDA graph.
  std::shared_ptr<Replayer> replayer = {};    // This is null if no CUDA graph is used.
  std::shared_ptr<SizeHistory> history = {};  // If null, no variant is a general one.
  bool has_universal_variants = false;        // If so, the provider gives them with no compiler.
  std::vector<Executable> bodies = {};        // These are the bodies of its control flow.
  std::vector<bool> is_addressed = {};        // Indexed by buffer. See Receive.
  std::optional<MemoryPlan> plan_to_check = {};
  Checks checks = {};
  // Expressions in the inputs' sizes. If one is negative, `fallback` gives what is to run instead.
  std::vector<Expr> assumptions = {};
  std::function<const Executable&(Launcher&)> fallback = {};

  // A replay would skip the checks.
  [[nodiscard]] bool may_replay() const { return !plan_to_check && !checks.any(); }
};

Executable assemble(Program program, Devices devices, std::shared_ptr<KernelProvider> provider,
                    const UserKernels& user_kernels, std::vector<Expr> assumptions);

}  // namespace fw
