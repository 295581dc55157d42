// Chooses a loop's tiling.
#pragma once

#include "ir/program.h"
#include "tiling/analysis/passes.h"
#include "tiling/target.h"
#include "tiling/tiling.h"

namespace fw {

// All that code generation needs to know about a kernel.
struct Plan {
  Loop loop;  // This is the form that is emitted.
  Passes passes;
  Tiling tiling;
  Estimate estimate;
};

// Tells whether any tiling covers the loop. That depends on its structure alone, never on symbols.
bool has_tiling(const Loop& loop);

// Gives the plan with the lowest estimate. Symbols are taken to be at most their hints only where
// their ranges say so.
std::optional<Plan> plan_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target);

// Gives that plan, and then those that come close to it. With `same_bits`, it gives only those that
// combine values in the same order.
std::vector<Plan> close_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                              const Target& target, bool same_bits);

// Forces a tiling on the loop as it stands, and fills in its analysis and its layout. It throws
// Error if the kind or the axes do not fit the loop. The numbers are the caller's to get right.
Plan plan_with(Tiling tiling, const Loop& loop, const std::vector<Buffer>& buffers,
               const Target& target);

// Estimates the best plan when each symbol has its hint as its value.
std::optional<Estimate> estimate_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                        const Target& target);

}  // namespace fw
