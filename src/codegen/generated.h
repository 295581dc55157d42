#pragma once

#include "ir/kernel.h"
#include "ir/launch.h"
#include "tiling/plan.h"

namespace fw {

// A kernel for one kind of launch, and how many members of a pack run it.
struct PlannedKernel {
  Kernel kernel;
  Plan plan;
  int members = 1;
};

struct Launch {
  std::string entry;
  Expr blocks;  // On a CPU: work items.
  int threads = 1;
  int cluster = 1;                   // Consecutive blocks that run together.
  bool waits_by_pdl = false;         // It may be launched before the previous launch has ended.
  int64_t dynamic_shared_bytes = 0;  // Shared memory that is asked for at launch.
  bool is_cooperative = false;       // All its blocks run at one time.
};

// The name of a kernel's launch number `stage`.
inline std::string entry_name(const std::string& kernel, int stage) {
  return stage == 0 ? kernel : kernel + "_step" + std::to_string(stage + 1);
}

// A buffer that a CPU kernel can write past the cache.
struct Streamed {
  BufferId buffer;
  Expr bytes;
};

// A buffer as a GPU's copy engine sees it.
struct MappedTensor {
  BufferId buffer;
  TensorMapFormat format;
  Layout layout;
};

// An entry takes the tensor maps if there are any, the buffers, the workspace and the symbols.
struct Generated {
  std::string text;      // The kernel's own code.
  std::string prologue;  // What goes before the preludes.
  std::vector<Launch> launches;
  Expr workspace_bytes;
  int64_t scratch_bytes = 0;  // CPU: of memory that each thread has to itself.
  int64_t shared_bytes = 0;   // A bound on what a block declares.
  std::vector<Streamed> streamed = {};
  std::vector<MappedTensor> tensor_maps = {};
};
inline constexpr std::string_view kNarrowIndices = "using idx = int;\n";
inline constexpr std::string_view kWideIndices = "using idx = long long;\n";

}  // namespace fw
