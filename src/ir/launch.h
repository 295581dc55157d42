// How generated code is launched. Code generation writes this, and the runtime reads it.
#pragma once

#include "ir/program.h"

namespace fw {

// Every GPC of a GPU with clusters can hold a cluster of this many blocks.
inline constexpr int kPortableCluster = 8;

// One entry point of a kernel.
struct Launch {
  std::string entry;
  Expr blocks;  // On a CPU, this counts work items.
  int threads = 1;
  int cluster = 1;
  bool waits_by_pdl = false;  // It may be launched before the previous launch has ended.
  int64_t dynamic_shared_bytes = 0;
  bool is_cooperative = false;
};

// A buffer that a CPU kernel can write with non-temporal stores.
struct Streamed {
  BufferId buffer;
  Expr bytes;
};

// What cuTensorMapEncodeTiled needs beside the tensor.
struct TensorMapFormat {
  int element_type = 0;
  int element_bytes = 0;
  int swizzle = 0;
  std::vector<uint32_t> box;
};

// A buffer as TMA sees it.
struct MappedTensor {
  BufferId buffer;
  TensorMapFormat format;
  Layout layout;
};

// A GPU's entry point takes the tensor maps if there are any, the buffers, the workspace and the
// symbols.
struct EntryPoints {
  std::vector<Launch> launches = {};
  Expr workspace_bytes = 0;
  int64_t scratch_bytes = 0;  // Each CPU thread has so much memory to itself.
  std::vector<Streamed> streamed = {};
  std::vector<MappedTensor> tensor_maps = {};
};

// A CPU's entry point works on the items in [begin, end). A failed check stores its message in
// `failure`. Bit i of `streams` allows non-temporal stores to the buffer EntryPoints::streamed[i].
using CpuEntry = void (*)(void* const* buffers_and_workspace, const int64_t* symbols, int64_t begin,
                          int64_t end, void* scratch, unsigned streams, const char** failure);

// A pack's only parameter is a table of 64-bit words: the first block of each member and the end of
// the last, in 32 bits each, and then the arguments of one member after another.
constexpr int words_for_blocks(int members) { return members / 2 + 1; }

// The kernel that makes many copies in one launch. It takes such a table, with a target, a source
// and a length for each copy.
struct CopyKernel {
  static constexpr int kThreads = 256;
  static constexpr int kTrips = 2;
  static constexpr int64_t kBytesPerThread = 16;
  static constexpr int kWordsPerCopy = 3;
  // Large parameters slow a launch, so there is an entry point for few copies too.
  static constexpr std::array kCapacities = {8, 128};
};

}  // namespace fw
