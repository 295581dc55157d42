#pragma once

#include "codegen/generated.h"

// Many kernels in one launch. Each block finds its member in a table, which is the only parameter.
namespace fw {

// The table, in 64-bit words: the first block of each member and the end of the last, in 32 bits
// each, and then the arguments of one member after another. See prelude/table.h.
constexpr int words_for_blocks(int members) { return members / 2 + 1; }
int words_for_arguments(const Kernel& kernel);

// A family of a pack, and its code with Linkage::Part.
struct PackedFamily {
  const PlannedKernel* planned;
  const Generated* code;
};

// Launch k runs launch k of each member that has one. Its blocks are left for the caller to count.
Generated generate_pack(const std::string& name, std::span<const PackedFamily> families);

}  // namespace fw
