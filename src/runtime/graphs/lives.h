#pragma once

#include "runtime/executor/executable.h"

namespace fw {

// When a buffer has memory. The positions are indices of instructions.
struct Life {
  BufferId storage = kNone;
  int defined_at = -1;
  int freed_at = INT32_MAX;
  int storage_freed_at = 0;
  bool is_addressed = false;
  // These two hold for a storage. An operator without a lowering may keep its memory or hand it on.
  bool is_private = true;
  bool may_be_given = false;  // Its writer takes memory that was allocated beforehand.
};
std::vector<Life> lives_in(const Executable& executable);

// Each buffer that gets its memory in the instruction, and the one whose memory that is, if any.
std::vector<std::pair<BufferId, BufferId>> definitions_in(const Executable::Instruction& step,
                                                          const Program& program);

// Gives the bytes that a run without CUDA graphs holds before each instruction, and at its end.
std::vector<int64_t> bytes_held(const Executable& executable, const std::vector<Life>& lives,
                                const SizeOf& value_of);

// A buffer that lives in the memory of `owner`, while that does not need it.
struct Tenant {
  BufferId buffer;
  BufferId owner;
};
// Removes from `owners` each storage that is freed before `end` and fits into another one's memory.
std::vector<Tenant> share_memory(std::vector<BufferId>& owners, int end, const Program& program,
                                 const std::vector<Life>& lives, const SizeOf& value_of);

}  // namespace fw
