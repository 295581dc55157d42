#pragma once

#include "driver/options.h"
#include "driver/trace.h"
#include "jit/platform.h"
#include "lower/aten_graph.h"
#include "lower/lower.h"
#include "runtime/executor/executable.h"
#include "runtime/executor/preconditions.h"
#include "schedule/user_kernels/user_fusion.h"

namespace fw {

struct Compilation {
  Executable executable;
  std::vector<Stage> stages;  // Those of the bodies of control flow come first.
  // For each output, what a graph that takes it must give as its AtenInput::arrangement.
  std::vector<Arrangement> output_arrangements;
  // For each output, whether its memory is its own, so that a graph that takes it may reuse that.
  std::vector<bool> donated_outputs;
  Options options;
  std::map<int, UserKernelNotes> user_kernels;  // Keyed by callee. It covers the bodies too.
  Platforms platforms;
  Preconditions preconditions = {};
  std::vector<Printed> printed = {};
};

// A fault of ours throws InternalError, naming the operator, its source line and a file that
// holds the IR that the failing stage was given. `digest` stands for the graph in the disk cache.
Compilation compile(const AtenGraph& graph, const UserKernels& user_kernels, const Options& options,
                    const Platforms& platforms, bool keep_text, const std::string& digest);

// These take a program read from text. One that is already placed in memory is not scheduled again.
std::vector<Printed> print_passes(const Program& program, const Options& options,
                                  const Platforms& platforms);
Compilation compile_program(const Program& program, const Options& options,
                            const Platforms& platforms);

LoweringSettings lowering_settings(const Options& options, const Platforms& platforms);

}  // namespace fw
