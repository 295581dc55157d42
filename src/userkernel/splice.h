#pragma once

#include "userkernel/inspection.h"

namespace fw {

// How a user's kernel is to be changed.
struct SplicePlan {
  // Loads of `buffer` get the elements of `source`, which has its layout: from the loop that
  // computes them if there is one, and else from memory.
  struct Prologue {
    BufferId buffer;
    BufferId source;
    std::optional<Loop> loop = {};
  };
  // Runs on each element as the kernel stores it to `buffer`.
  struct Epilogue {
    BufferId buffer;
    Loop loop;
  };

  std::vector<Prologue> prologues;
  std::vector<Epilogue> epilogues;
  std::vector<BufferId> dropped;  // The user's stores to these are removed.
  // Whatever has the first buffer gets the second in its place.
  std::map<BufferId, BufferId> homes;

  [[nodiscard]] bool changes_code() const { return !prologues.empty() || !epilogues.empty(); }
};

// What a splice adds to a kernel's work, at the traced sizes. What it removes counts as negative.
struct AddedWork {
  double memory_bytes = 0;
  double cache_bytes = 0;
  double ops = 0;
  double programs = 1;
};

struct Spliced {
  UserKernel kernel;
  std::vector<Argument> arguments;
  std::vector<AddedWork> work;  // Indexed by config.
  bool has_prologue;
};

// Tells whether Triton IR can say all that `roots` need: nothing is reduced, checked or gathered.
bool is_pointwise(const Loop& loop, const std::vector<ValueId>& roots,
                  const std::vector<Buffer>& buffers);

// The loops must be pointwise, and the accesses replaceable. Gives nothing if a loop needs elements
// that the kernel does not have at hand.
std::optional<Spliced> splice(Inspection& inspection, const SplicePlan& plan,
                              const std::string& name);

// Gives a config's IR, promising which parameters are multiples of 16. `values` has an address or a
// number for each argument.
std::string with_multiples(const KernelConfig& config, const std::vector<int64_t>& values);

}  // namespace fw
