// The kinds of CPU tiling. A kernel is a range of work items, which the runtime shares out.
#pragma once

#include "tiling/mapping.h"

namespace fw {

// A long sum is made of short ones, so that its rounding error grows slowly.
inline constexpr int kRowsPerPartialSum = 256;

struct CpuMapping : Mapping {
  std::vector<ValueId> streamed = {};  // These stores may be non-temporal.
  // These loads are prefetched, so many steps along an axis and in this pass.
  std::vector<ValueId> fetched_ahead = {};
  int ahead_axis = kNone;
  int ahead_steps = 0;
  int ahead_pass = 0;
  int near_steps = 0;  // If set, a row outgrows L1, and is prefetched into it so far ahead too.
};

struct CpuPointwise : CpuMapping {};

struct CpuTranspose : CpuMapping, Transposition {};

struct CpuReduction : CpuMapping {
  // So many items share a reduction or, if rows and columns are both reduced, the rows. A second
  // launch merges them.
  int splits = 1;
};

struct CpuColumnReduction : CpuReduction {};

struct CpuRowReduction : CpuReduction {
  int chains = 1;         // Independent accumulators, which hide the latency of an add.
  bool resident = false;  // Costly values wait in scratch memory for a later pass.
  // This value waits where `output_store` will put a result, unless that store is non-temporal.
  ValueId kept_in_output = kNone;
  ValueId output_store = kNone;
};

}  // namespace fw
