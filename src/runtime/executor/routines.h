#pragma once

#include "runtime/executor/executable.h"
#include "runtime/host.h"

// An executable as separate functions of tensors, from which a host can build a graph of its own.
namespace fw {

struct Routine {
  enum class Kind : uint8_t {
    Inputs,     // Takes the program's inputs, and gives their buffers.
    Launch,     // Takes buffers, and gives those that it writes.
    Arguments,  // Takes buffers, and gives the predicate and the inputs of a Cond's bodies.
    Results,    // Takes what that body gave, and gives its buffers.
    Outputs,    // Takes buffers, and gives the program's outputs.
  };

  Kind kind;
  int node = kNone;
  std::string name = {};
  std::vector<BufferId> takes = {};
  std::vector<BufferId> gives = {};
  std::vector<int> bodies = {};  // Only Arguments has these.
};

// Lists the routines in the order in which they run.
std::vector<Routine> routines_of(const Executable& executable);

// `symbols` is empty at first, and goes from each routine to the next.
std::vector<Ref> run_routine(const Executable& executable, const Routine& routine, Host& host,
                             std::vector<int64_t>& symbols, std::vector<Ref> given);

}  // namespace fw
