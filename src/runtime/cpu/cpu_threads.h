#pragma once

#include "runtime/cpu/pages.h"
#include "runtime/device.h"

namespace fw {

// A cache line.
struct alignas(64) Line {
  std::array<uint8_t, 64> bytes;
};

// Some items of one member of a launch.
struct Chunk {
  CpuEntry entry;
  const Arguments* member;
  int64_t begin;
  int64_t end;
  unsigned streams;
};

struct CpuWork {
  std::vector<Chunk> chunks;
  std::vector<Bytes> to_be_paged_in;  // These are faulted in before any chunk runs.
  int64_t scratch_bytes = 0;
};

// Runs `work` on up to `threads` of PyTorch's threads. Returns the message of a failure, or null.
const char* run_on_threads(const CpuWork& work, size_t threads);

}  // namespace fw
